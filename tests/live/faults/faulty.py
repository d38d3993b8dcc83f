"""`kubesnug`, with a part that raises for as long as a file of its name lies in the folder that is given first.

A part that runs leaves the file NAME.running there. With the file `objects`, work over anything named poison raises.
"""

import asyncio
import sys
from pathlib import Path

from kubesnug.adapters import guard
from kubesnug.adapters.kube.watch import Watch
from kubesnug.adapters.tasks import together
from kubesnug.cli.main import main
from kubesnug.drivers.control.colocation import host
from kubesnug.drivers.control.events import Events
from kubesnug.drivers.control.features import FEATURES
from kubesnug.drivers.control.gate.gatekeeper import Gatekeeper
from kubesnug.drivers.control.metering.sampler import Machine
from kubesnug.drivers.control.oversell import keeper
from kubesnug.drivers.control.pause.switch import Switch
from kubesnug.drivers.control.queues.hooks import Hooks
from kubesnug.drivers.control.replicas.pilot import Pilot
from kubesnug.drivers.control.state import mirror
from kubesnug.drivers.control.state.observer import Observer
from kubesnug.drivers.control.state.stored_history import StoredHistory
from kubesnug.drivers.control.telemetry import feature as telemetry
from kubesnug.drivers.control.telemetry.source import LiveSource

FOLDER = Path(sys.argv.pop(1))
guard.LONGEST_DELAY = 1.0  # or a slow machine would wait up to a minute for each recovery


def fail_if(name):
    if (FOLDER / name).exists():
        raise OverflowError(f"injected into {name}")


def failing(name, real):
    """It fails as it would if one of its tasks raised. So does one that has nothing more to do."""

    async def run(*arguments):
        fail_if(name)
        async with together() as parts:
            parts.create_task(real(*arguments))
            (FOLDER / f"{name}.running").touch()
            while True:
                await asyncio.sleep(0.05)
                fail_if(name)

    return run


def poison(owner, attribute, text_of, name="objects", word="poison"):
    real = getattr(owner, attribute)

    def call(*arguments, **options):
        if word in str(text_of(*arguments)):
            fail_if(name)
        return real(*arguments, **options)

    setattr(owner, attribute, call)


FEATURES.update({name: failing(name, feature) for name, feature in FEATURES.items()})
Observer.poll_every = failing("readings", Observer.poll_every)
StoredHistory.keep_saving = failing("history", StoredHistory.keep_saving)
Switch.follow = failing("pause", Switch.follow)
Events.post = failing("events", Events.post)
Gatekeeper.run = failing("placement", Gatekeeper.run)
telemetry.run = failing("telemetry", telemetry.run)
poison(Watch, "_handle", lambda *_: "", "watches", "")
poison(LiveSource, "overview", lambda *_: "", "dashboard", "")
poison(Hooks, "pod", lambda *_: "", "webhook", "")
poison(mirror, "to_pod", lambda pod, _: pod.metadata.name, word="poison-unread")
poison(Pilot, "update", lambda _, policy, *__: policy.metadata.name)
poison(host, "change_for", lambda replica, *_: replica.source.metadata.name)
poison(keeper, "current_record", lambda node: node.metadata.name)
poison(Machine, "of", lambda _, labels, __: labels)
main()
