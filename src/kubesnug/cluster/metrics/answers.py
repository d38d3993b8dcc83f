"""Prometheus' JSON, decoded into arrays without a Python object for each pair of time and value."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import simdjson
from msgspec import Raw, Struct, field

from kubesnug.core.arrays import Floats

Labels = dict[str, str]


class AnswerSeries(NamedTuple):
    labels: Labels
    times: Floats
    values: Floats  # NaN where the value is not finite


class Answer(NamedTuple):
    series: list[AnswerSeries]
    warnings: list[str]  # each means that data may be missing


class _Result(Struct):
    metric: Labels
    values: Raw = Raw()
    value: Raw = Raw()


class _Data(Struct):
    result: list[_Result] | None


class _Reply(Struct):
    data: _Data | list[Labels] | None
    status: str
    warnings: list[str] | None = None
    partial: bool = field(default=False, name="isPartial")  # VictoriaMetrics' way to warn


class _Build(Struct):
    version: str = ""


class _BuildReply(Struct):
    data: _Build


class _Failure(Struct):
    error: str = ""
    message: str = ""  # Kubernetes' word, when its service proxy fails


_reply = msgspec.json.Decoder(_Reply)
_Samples = list[tuple[float, str] | float | str]
_NO_SAMPLES = np.empty(0)


def decode_answer(body: bytes) -> Answer:
    """Read a vector, a matrix or a list of label sets. Anything else raises ValueError."""
    reply = _reply.decode(body)
    if reply.status != "success":
        raise ValueError(reply.status)
    # Prometheus also sends remarks on the query's style as warnings.
    warnings = [warning for warning in reply.warnings or () if not warning.startswith("PromQL ")]
    if reply.partial:
        warnings.append("some storage nodes did not answer")
    if isinstance(reply.data, _Data):
        return Answer([_series(result) for result in reply.data.result or ()], warnings)
    return Answer([AnswerSeries(labels, _NO_SAMPLES, _NO_SAMPLES) for labels in reply.data or ()], warnings)


def decode_version(body: bytes) -> str:
    return msgspec.json.decode(body, type=_BuildReply).data.version


def error_text(body: bytes) -> str:
    try:
        failure = msgspec.json.decode(body, type=_Failure)
    except ValueError:
        failure = _Failure()
    return failure.error or failure.message or body[:100_000].decode(errors="replace")


def _series(result: _Result) -> AnswerSeries:
    text = bytes(result.values or result.value or b"[]")
    if not text.startswith(b"["):
        raise ValueError("samples must be a list")
    try:
        # Without its quotes, [[1,"2"],[3,"4"]] holds only numbers.
        parsed: Any = simdjson.Parser().parse(text.replace(b'"', b" "))
        numbers = np.frombuffer(parsed.as_buffer(of_type="d"))
    except (ValueError, TypeError):  # JSON has no NaN, Inf or integer beyond 64 bits
        numbers = np.array(msgspec.json.decode(text, type=_Samples), float)
        numbers[np.isinf(numbers)] = np.nan
    return AnswerSeries(result.metric, *numbers.reshape(-1, 2).T)
