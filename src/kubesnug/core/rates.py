"""The clouds' list prices as rates for each machine family and region. scripts/fit_rates.py works them out."""

import re
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

Rate = Literal["on_demand", "spot", "monthly", "yearly", "three_year"]

PER_MILLE = 1000
_NAMES = {
    "alibaba": re.compile(r"(ecs\.[a-z0-9.-]+)\.([a-z0-9-]+)"),
    "aws": re.compile(r"([a-z][a-z0-9-]*)\.([a-z0-9-]+)"),
    "gcp": re.compile(r"([a-z][0-9][a-z]?)-([a-z]+(?:-[a-z0-9]+)*)"),
}
_ARM = {
    "alibaba": re.compile(r"ecs\.[a-z]+(6r|8y)"),
    "aws": re.compile(r"a1|[a-z]+[0-9]+g[a-z-]*"),
    "gcp": re.compile(r"[tcn][0-9]a|a4x"),
}
_CORES = {"nano": 0.125, "micro": 0.25, "small": 0.5, "medium": 1, "large": 2, "xlarge": 4}


class MachineSize(NamedTuple):
    cores: float
    gib: float
    gpus: float = 0.0
    premium: float = 1.0  # over its family's rates, as for local disks


class TypeName(NamedTuple):
    """m6i.2xlarge is the size 2xlarge of the family m6i, and n2-highmem-8 the size highmem-8 of n2."""

    cloud: str
    family: str
    size: str

    @classmethod
    def parse(cls, name: str) -> "TypeName | None":
        name = re.sub("^custom-", "n1-custom-", name.lower())
        return next((cls(cloud, *it.groups()) for cloud, form in _NAMES.items() if (it := form.fullmatch(name))), None)

    @property
    def arch(self) -> str:
        return "arm64" if _ARM[self.cloud].fullmatch(self.family) else "amd64"

    @property
    def line_and_cores(self) -> tuple[str, float]:
        """The sizes of a line have the same memory for each core. The cores are 0 if the name does not tell."""
        if match := re.fullmatch(r"([a-z]+)-([0-9]{1,4})", self.size):
            return match[1], float(match[2])
        if match := re.fullmatch(r"(?:metal-)?([0-9]{1,4})xl(?:arge)?", self.size):
            return "", 4.0 * int(match[1])
        return "", _CORES.get(self.size, 0.0)


class Family(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Rates are per hour. Each list has thousandths for each of the cloud's regions, with 0 or nothing for unknown."""

    core: float = 0.0
    gib: float = 0.0
    gpu: float = 0.0
    gib_per_core: Mapping[str, float] = {}  # by line
    sizes: Mapping[str, MachineSize] = {}  # those whose names would give a wrong price
    on_demand: Sequence[int] = ()  # of the rates above
    spot: Sequence[int] = ()  # these three, of the region's on-demand price
    yearly: Sequence[int] = ()
    three_year: Sequence[int] = ()
    misses: Mapping[str, Sequence[str]] = {}  # by size, the regions in which the rates are far from the list

    def size_of(self, name: TypeName) -> MachineSize | None:
        line, cores = name.line_and_cores
        regular = MachineSize(cores, cores * self.gib_per_core[line]) if cores and line in self.gib_per_core else None
        return self.sizes.get(name.size, regular)

    def hourly(self, size: MachineSize) -> float:
        return (self.core * size.cores + self.gib * size.gib + self.gpu * size.gpus) * size.premium


class Estimate(NamedTuple):
    value: float
    doubt: str = ""  # why it is a guess, if it is one


class CloudRates(Struct, frozen=True, kw_only=True):
    name: str
    date: str
    currency: str
    regions: Sequence[str]
    usual: str  # its general-purpose family
    families: Mapping[str, Family]

    def place(self, region: str, zone: str) -> str:
        """A node in an AWS Local Zone has its parent's region, and prices of its own."""
        return zone[:-1] if zone[:-1] in self.regions else region

    def on_demand(self, name: TypeName, region: str, capacity: MachineSize | None = None) -> Estimate | None:
        """`capacity` is the node's, and counts where the name does not give the size."""
        family = self.families.get(name.family)
        size = family and family.size_of(name)
        if not (family and (size := size or capacity)):
            return capacity and Estimate(self.plain(capacity, region), f"by the rates of {self.usual}")
        level = self._in(family.on_demand, region)
        hourly = family.hourly(size) * (level or self._typical("on_demand", region) or 1.0)
        if size is capacity:
            return Estimate(hourly, "by the node's size")
        if not level:
            return Estimate(hourly, "in other regions")
        return Estimate(hourly, "for similar types" * (region in family.misses.get(name.size, ())))

    def plain(self, size: MachineSize, region: str) -> float:
        """What these cores and this memory cost in a general-purpose machine."""
        usual = self.families[self.usual]
        level = self._in(usual.on_demand, region) or self._typical("on_demand", region) or 1.0
        return usual.hourly(MachineSize(size.cores, size.gib)) * level

    def share(self, name: TypeName, region: str, rate: Rate) -> Estimate | None:
        """Of the on-demand price. None if the cloud's list has no such rate."""
        shares = getattr(self.families.get(name.family), rate, ())
        if own := self._in(shares, region):
            return Estimate(own, "at the family's usual spot discount" * (rate == "spot"))
        elsewhere = median([share / PER_MILLE for share in shares if share] or [0])
        usual = elsewhere or self._typical(rate, region) or self._typical(rate, self.regions[0])
        return Estimate(usual, "at the discount of other regions or families") if usual else None

    def _typical(self, rate: Rate, region: str) -> float:
        known = (self._in(getattr(family, rate, ()), region) for family in self.families.values())
        return median([each for each in known if each] or [0.0])

    def _in(self, values: Sequence[int], region: str) -> float:
        at = self.regions.index(region) if region in self.regions else len(values)
        return values[at] / PER_MILLE if at < len(values) else 0.0
