"""The features that `run` starts beside placement."""

from functools import partial

from kubesnug.drivers.control.colocation import feature as colocation
from kubesnug.drivers.control.context import Context, Feature
from kubesnug.drivers.control.faults import keep_going
from kubesnug.drivers.control.fleet import feature as fleet
from kubesnug.drivers.control.leaving import tidy
from kubesnug.drivers.control.metering import feature as metering
from kubesnug.drivers.control.moves import feature as moves
from kubesnug.drivers.control.oversell import feature as oversell
from kubesnug.drivers.control.queues import feature as queues
from kubesnug.drivers.control.replicas import feature as replicas
from kubesnug.drivers.control.sizes import feature as sizes
from kubesnug.drivers.control.state import stored_accounts
from kubesnug.drivers.settings import switched_off

FEATURES: dict[str, Feature] = {
    "sizes": sizes.run,
    "accounts": stored_accounts.run,
    "oversell": oversell.run,
    "moves": moves.run,
    "fleet": fleet.run,
    "replicas": replicas.run,
    "queues": queues.run,
    "colocation": colocation.run,
    "metering": metering.run,
    "tidy": tidy.run,
}
# Switched off, the first still drains oversold nodes, and the second still prices nodes for moves and marks busy ones.
ALWAYS_STARTED = ("oversell", "fleet")


async def keep_running(name: str, feature: Feature, context: Context) -> None:
    """Unless it is switched off."""
    if name not in switched_off(context.settings) or name in ALWAYS_STARTED:
        await keep_going(name, partial(feature, context))
