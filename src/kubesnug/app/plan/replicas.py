"""Adds each workload's replica advice to a plan."""

from msgspec.structs import replace

from kubesnug.app.plan.model import Plan
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.replicas.decisions.advice import advise_replicas

HEADROOM = Why(Reason.HEADROOM, "its pods hold room for others, so their number does not follow their load")


def with_replicas(plan: Plan) -> Plan:
    advice = {
        sizing.workload: HEADROOM
        if sizing.standalone.holds_room
        else advise_replicas(live.spec, sizing, plan.evidence, plan.settings)
        for live, sizing in plan.entries
    }
    return replace(plan, replicas=advice)
