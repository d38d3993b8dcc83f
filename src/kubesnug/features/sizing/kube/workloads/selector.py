"""Label selectors as kubectl takes them."""

import re

from kubesnug.core.constraints import Requirement, Selector
from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote

_KEY, _VALUE = r"([A-Za-z0-9][\w./-]*)", r"[\w.-]*"
_PRESENCE = re.compile(rf"(!?)\s*{_KEY}", re.ASCII)
_COMPARISON = re.compile(rf"{_KEY}\s*(==?|!=|>|<)\s*({_VALUE})", re.ASCII)
_MEMBERSHIP = re.compile(rf"{_KEY}\s+(in|notin)\s*\(([\w.,\s-]*)\)", re.ASCII)
_PART = re.compile(r"(?:[^,(]|\([^)]*\)?)+")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def parse_selector(text: str) -> Selector:
    return tuple(_requirement(part.strip()) for part in _PART.findall(text.strip()))


def _requirement(text: str) -> Requirement:
    if match := _PRESENCE.fullmatch(text):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        return Requirement(match[1], _OPERATORS[match[2]], tuple(value.strip() for value in match[3].split(",")))
    raise InputError("--selector", f"{quote(text)} is not like app=web, tier!=db, env in (a,b), canary or !canary")
