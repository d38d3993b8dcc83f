"""Prometheus' JSON, decoded into arrays without a Python object for each pair of time and value."""

import re
from typing import NamedTuple

import msgspec
import numpy as np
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
_numbers = msgspec.json.Decoder(list[float | None])
_NOT_FINITE = re.compile(rb"NaN|[+-]?Inf")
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
    # Without brackets and quotes, [[1,"2"],[3,"4"]] is a flat list of numbers.
    text = bytes(result.values or result.value).translate(None, b'[]"')
    if b"N" in text or b"I" in text:
        text = _NOT_FINITE.sub(b"null", text)
    numbers = _numbers.decode(b"[%b]" % text)
    times, values = np.fromiter(numbers, float, len(numbers)).reshape(-1, 2).T
    return AnswerSeries(result.metric, times, values)
