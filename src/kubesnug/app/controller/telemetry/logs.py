"""The controller's log, as lines for people or as one JSON object a line."""

import logging
from datetime import UTC, datetime

import msgspec

from kubesnug.core.reasons import Why


def start_logging(*, as_json: bool) -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
    handler.setFormatter(JsonLines() if as_json else plain)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kubesnug").setLevel(logging.INFO)


def why_of(record: logging.LogRecord) -> Why | None:
    """Every action and refusal is logged with its Why as an extra."""
    return getattr(record, "why", None)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
        }
        if why := why_of(record):
            numbers = {name: float(value) for name, value in why.numbers.items()}
            line |= {"reason": why.reason, "detail": why.detail, "numbers": numbers}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()
