"""Templates that make other pods than their own, which a patch would reach as well."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kubesnug.app.plan.model import LiveWorkload
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.features.sizing.kube.workloads.schema import Controller
from kubesnug.features.sizing.model.workloads import WorkloadSpec

PRIMARY = "-primary"  # ends the name of Flagger's copy


def lenders(controllers: Mapping[Workload, Controller]) -> dict[Workload, Workload]:
    """The object that holds the template, for each controller that does not hold its own."""
    found = {}
    for own, each in controllers.items():
        if reference := each.spec.workload_ref:
            found[own] = reference.beside(each.metadata)
        elif _is_primary(each) and (target := own._replace(name=own.name.removesuffix(PRIMARY))) in controllers:
            found[own] = target
    return found


def in_analysis(controller: Controller, holder: Controller) -> bool:
    """Flagger runs its target's pods only while it tries a release."""
    running = holder.status.replicas or holder.status.current_number_scheduled
    return holder is not controller and _is_primary(controller) and bool(running)


def leave_shared(workloads: Sequence[LiveWorkload]) -> tuple[LiveWorkload, ...]:
    """Rules out a patch where the template seems to make pods that the workload's own history does not show."""
    borrowers: defaultdict[Workload | None, list[Workload]] = defaultdict(list)
    running: defaultdict[object, dict[str, Workload]] = defaultdict(dict)  # by name
    for spec in (each.spec for each in workloads):
        borrowers[spec.template_owner].append(spec.workload)
        for program in _programs(spec) if spec.replicas and not spec.batch else ():
            running[program].setdefault(spec.workload.name, spec.workload)

    def cause(spec: WorkloadSpec) -> str:
        own = spec.workload
        if spec.template_owner:
            other = next((each for each in borrowers[spec.template_owner] if each != own), None)
            return f"{other.kind} {other.name} has the same template" if other else ""
        alike = running[programs[0]] if (programs := _programs(spec)) and not spec.batch else {}
        copy = alike.get(own.name + PRIMARY) if spec.replicas else next(iter(alike.values()), None)
        return f"{copy.kind} {copy.name} runs the same program, and may be a copy of its template" if copy else ""

    return tuple(
        each._replace(spec=replace(each.spec, left_alone=Why(Reason.SHARED_TEMPLATE, detail)))
        if not each.spec.left_alone and (detail := cause(each.spec))
        else each
        for each in workloads
    )


def _is_primary(controller: Controller) -> bool:
    owner = controller.metadata.controller
    return owner is not None and owner.kind == "Canary" and controller.metadata.name.endswith(PRIMARY)


def _programs(spec: WorkloadSpec) -> list[object]:
    """A copy may be of another release, so tags and arguments do not count."""
    apps = (each.name for each in spec.template if each.role == "app")
    return [(spec.workload.namespace, name, spec.processes[name].image) for name in apps]
