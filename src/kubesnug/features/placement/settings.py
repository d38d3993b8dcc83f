"""What a user can set about the nodes that only some pods may use."""

from typing import Annotated

from msgspec import Struct

from kubesnug.core.fields import Count, Duration, Factor, Percent, about
from kubesnug.core.units import GIB, Amount


class SpotSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Buy spot nodes for the pods that tolerate them, and keep other pods off.")] = False
    share: Annotated[Percent, about("The most of one workload's replicas on spot nodes. One always may be.")] = 50.0
    shapes: Annotated[Count, about("How many instance types spot nodes are spread over, where there are as many.")] = 3


class OverflowSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: Annotated[bool, about("Keep Virtual Kubelet nodes for pods that cannot wait for a node.")] = False
    after: Annotated[Duration, about("How long such a pod waits first.")] = 10.0
    minimum: Annotated[Amount, about("The smallest pod that the provider charges for.")] = Amount(0.25, GIB / 2)
    core_hour: Annotated[Factor, about("The provider's price. The default is a guess, in US dollars.")] = 0.04
    gib_hour: Annotated[Factor, about("The same for memory.")] = 0.0045
