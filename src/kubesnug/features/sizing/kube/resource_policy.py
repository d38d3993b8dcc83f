"""The annotations by which an owner steers sizing."""

from collections.abc import Mapping

from kubesnug.core.notation import parse_quantity, quote
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.sizing.model.records import ResourcePolicy

_NONE = ResourcePolicy()


def read_resource_policy(*layers: Mapping[str, str]) -> ResourcePolicy:
    """Later layers win. Raises ValueError, naming the annotation."""
    marks = {key: value for layer in layers for key, value in layer.items() if key.startswith("kubesnug.io/")}

    def flag(name: str, default: bool) -> bool:
        text = marks.get(f"kubesnug.io/{name}", str(default))
        if (word := text.strip().lower()) not in ("true", "false"):
            raise ValueError(f'kubesnug.io/{name}: {quote(text)} is neither "true" nor "false"')
        return word == "true"

    def bound(name: str, default: float) -> float:
        if (text := marks.get(f"kubesnug.io/{name}")) is None:
            return default
        try:
            if (amount := parse_quantity(text)) > 0 or amount == default:
                return amount
        except ValueError as error:
            raise ValueError(f"kubesnug.io/{name}: {error}") from None
        raise ValueError(f"kubesnug.io/{name}: {quote(text)} is not above 0")

    if not marks:
        return _NONE
    least, most = (
        Amount(*(bound(f"{side}-{resource}", each) for resource, each in zip(RESOURCES, defaults, strict=True)))
        for side, defaults in (("min", _NONE.least), ("max", _NONE.most))
    )
    for resource, low, high in zip(RESOURCES, least, most, strict=True):
        if low > high:
            raise ValueError(f"kubesnug.io/min-{resource} is above kubesnug.io/max-{resource}")
    return ResourcePolicy(
        resize=flag("resize", True),
        allow_qos_change=flag("allow-qos-change", False),
        allow_restart=flag("allow-restart", False),
        least=least,
        most=most,
    )
