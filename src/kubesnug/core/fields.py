"""Types for settings. A field's annotation gives its notation, its range and its line in the manual."""

from typing import Annotated, NamedTuple

from msgspec import Meta

# Keeps sums of weights finite. No real setting comes near it.
LARGEST = 10**9

Duration = Annotated[float, Meta(ge=0, extra={"notation": "duration"})]
Cores = Annotated[float, Meta(ge=0, extra={"notation": "cpu"})]
Bytes = Annotated[float, Meta(ge=0, extra={"notation": "memory"})]
Percent = Annotated[float, Meta(ge=0, le=100, extra={"notation": "percent"})]
OpenPercent = Annotated[float, Meta(gt=0, lt=100, extra={"notation": "percent"})]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Factor = Annotated[float, Meta(ge=0, le=LARGEST)]
Rate = Annotated[float, Meta(gt=0, le=LARGEST)]
Count = Annotated[int, Meta(ge=1, le=LARGEST)]


def about(description: str) -> Meta:
    return Meta(description=description)


class Percents(NamedTuple):
    cpu: Percent
    memory: Percent


class Fractions(NamedTuple):
    cpu: Fraction
    memory: Fraction


class Weights(NamedTuple):
    cpu: Factor = 1.0
    memory: Factor = 1.0
