"""What a user can set about offline work beside online services."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Duration, OpenPercent, Percent, about
from kubesnug.core.units import HOUR

CLASS_LABEL = "kubesnug.io/class"
KOORDINATOR_LABEL = "koordinator.sh/qosClass"


class QosClass(StrEnum):
    """kubesnug's two classes, and Koordinator's five."""

    ONLINE = "online"
    OFFLINE = "offline"
    SYSTEM = "SYSTEM"
    LSE = "LSE"
    LSR = "LSR"
    LS = "LS"
    BE = "BE"


_OFFLINE = (QosClass.OFFLINE.lower(), QosClass.BE.lower())


class ClassProfile(Struct, frozen=True, kw_only=True, rename="camel"):
    qos_class: Annotated[QosClass, about("The class of the pods that it selects. BE is offline, the rest online.")]
    namespaces: Annotated[tuple[str, ...], about("Their namespaces. Any if left out.")] = ()
    namespace_labels: Annotated[dict[str, str], about("Labels that their namespace must have.")] = {}
    pod_labels: Annotated[dict[str, str], about("Labels that they must have.")] = {}

    def __post_init__(self) -> None:
        if not (self.namespaces or self.namespace_labels or self.pod_labels):
            raise ValueError("a profile needs namespaces, namespaceLabels or podLabels")
        if self.pod_labels and not self.offline:
            raise ValueError("an online profile cannot select by podLabels, as any tenant could then claim it")

    @property
    def offline(self) -> bool:
        return self.qos_class.lower() in _OFFLINE

    def selects(self, namespace: str, namespace_labels: Mapping[str, str], labels: Mapping[str, str]) -> bool:
        named = not self.namespaces or namespace in self.namespaces
        return (
            named
            and self.namespace_labels.items() <= namespace_labels.items()
            and self.pod_labels.items() <= labels.items()
        )


class ColocationSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Keep offline pods to the room that online pods leave.")] = True
    profiles: Annotated[tuple[ClassProfile, ...], about("Give pods a class. The first that selects one decides.")] = ()
    cpu_lent: Annotated[Percent, about("The share of the CPU left under a load line that offline pods get.")] = 100.0
    memory_cap: Annotated[OpenPercent, about("The share of a node's memory up to which offline pods may fill it.")] = (
        85.0
    )
    squeeze_to: Annotated[OpenPercent, about("The least share of its CPU that an offline pod keeps.")] = 10.0
    evict_after: Annotated[Duration, about("How long a squeeze must have been too little before an eviction.")] = 15.0
    assumed_run_time: Annotated[Duration, about("How long an offline pod that states none needs its room.")] = (
        1.0 * HOUR
    )
    use_empty_nodes: Annotated[bool, about("Use nodes with no online pod, where nothing would remove them.")] = False
    interval: Annotated[Duration, about("The shortest time between two reconciles of the running offline pods.")] = 1.0

    def __post_init__(self) -> None:
        if not self.interval:
            raise ValueError("interval must be above 0")

    def is_offline(
        self,
        namespace: str,
        namespace_labels: Mapping[str, str],
        labels: Mapping[str, str],
        *,
        by_koordinator: bool = True,
    ) -> bool:
        """A pod's own label can only lower its standing."""
        keys = (CLASS_LABEL, KOORDINATOR_LABEL) if by_koordinator else (CLASS_LABEL,)
        if any(labels.get(key, "").lower() in _OFFLINE for key in keys):
            return True
        return next(
            (each.offline for each in self.profiles if each.selects(namespace, namespace_labels, labels)), False
        )
