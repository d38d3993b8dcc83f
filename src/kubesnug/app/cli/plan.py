"""`kubesnug plan` and `export`, which only read the cluster."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubesnug.app.cli import options
from kubesnug.app.cli import plan_options as own
from kubesnug.app.cli.cluster_options import with_cluster
from kubesnug.app.cli.prometheus_options import with_prometheus
from kubesnug.app.cli.replay import Report, check_report
from kubesnug.cluster.kube.access import Access
from kubesnug.core.errors import InputError
from kubesnug.features.sizing.settings import SizingSettings
from kubesnug.formats.output import check_writable

if TYPE_CHECKING:
    from kubesnug.app.plan.model import Plan
    from kubesnug.cluster.metrics.access import PrometheusAccess

app = typer.Typer()

PIPED_WIDTH = 120


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


@app.command()
@with_prometheus
@with_cluster
def plan(
    access: Access,
    prometheus: "PrometheusAccess",
    sizes_only: Annotated[
        bool, typer.Option("--sizes-only", help="Leave out replica counts, sleep and the cost.")
    ] = False,
    namespace: own.Namespaces = None,
    all_namespaces: own.AllNamespaces = False,
    kind: own.Kinds = None,
    selector: own.Selector = None,
    output: Annotated[
        PlanFormat, typer.Option("-o", "--output", case_sensitive=False, help="How to print the result.")
    ] = PlanFormat.TABLE,
    top: Annotated[int | None, typer.Option(min=0, metavar="N", help="Show only N containers in the table.")] = None,
    report: Report = None,
    patches: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sizes as kustomize patches.")] = None,
    edit: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the sizes into the manifests and Helm values in DIR, and print a summary."
        ),
    ] = None,
    demand: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the proposal's nodes over time, for `commit`.")
    ] = None,
    window: own.Window = None,
    rule: own.SizingRule = None,
    limits: Annotated[
        bool,
        typer.Option("--limits", help="Also add and lower limits. Otherwise they only rise, where they are too low."),
    ] = False,
    allow_qos_change: Annotated[
        bool, typer.Option("--allow-qos-change", help="Let new sizes change a pod's QoS class.")
    ] = False,
    catalog: own.Catalog = None,
    region: own.Region = "",
    spare_nodes: Annotated[int, typer.Option(min=0, metavar="N", help="Empty nodes that the proposal keeps.")] = 0,
    cpu_risk: options.CpuRisk = None,
    memory_risk: options.MemoryRisk = None,
    cpu_contention: options.CpuContention = None,
    settings_file: options.SettingsFile = None,
) -> None:
    """Show each container's size, the nodes that would go, the saving, and what blocks more. It changes no cluster."""
    from kubesnug.app.plan.edit.checkout import Checkout
    from kubesnug.app.plan.planning import plan_sizes
    from kubesnug.app.plan.reading import read_cluster
    from kubesnug.app.plan.reports.as_patches import check_folder, write_patches
    from kubesnug.cluster.tasks import run_for_result

    settings = options.load_settings(
        settings_file, cpu_risk=cpu_risk, memory_risk=memory_risk, cpu_contention=cpu_contention
    )
    settings = own.with_sizing(settings, window, rule, allow_qos_change=allow_qos_change, limits=limits)
    chosen, prices = own.filter_of(namespace, all_namespaces, kind, selector), own.prices_of(settings, catalog, region)
    check_report(report)
    if demand:
        if sizes_only:
            raise InputError("--demand", "comes from the replay, which --sizes-only leaves out")
        check_writable(demand)
    if patches:
        check_folder(patches)
    checkout = Checkout(edit) if edit else None
    whole = not sizes_only or bool(edit)  # a file may serve other namespaces too
    span, sleep_under = settings.sizing.window, settings if settings.sleep.enabled and not sizes_only else None
    read = read_cluster(access, prometheus, span, chosen.namespaces, whole_cluster=whole, sleep_under=sleep_under)
    with options.progress("Reading and sizing"):
        reading = run_for_result(read)
        made = plan_sizes(reading, chosen, settings)
    if not sizes_only:
        from kubesnug.app.plan.cost import with_cost
        from kubesnug.app.plan.replicas import with_replicas
        from kubesnug.app.plan.sleep import with_sleep

        made = with_replicas(made)
        with options.progress("Replaying", 1) as update:
            made = with_cost(
                made,
                reading.inventory,
                chosen,
                reading.prices(prices),
                region,
                spare_nodes,
                lambda at: update(completed=at),
                reading.cores,
            )
        made = with_sleep(made, reading.inventory, reading.sleep)
    if patches:
        typer.echo(f"Patches written to {patches}: {write_patches(patches, made)}", err=True)
    if demand:
        from kubesnug.features.commitments.demand import write_demand

        if not made.cost:
            raise InputError("--demand", made.notes[0])
        write_demand(demand, made.cost.settled, *made.cost.demand)
    if report:
        from kubesnug.app.plan.reports.as_page import as_page
        from kubesnug.formats.pages.pages import write_page

        write_page(report, as_page(made))
    options.written(demand=demand, report=report)
    if checkout:
        from kubesnug.app.plan.edit.editing import write_sizes
        from kubesnug.app.plan.edit.summary import summary

        outcomes = write_sizes(checkout, made.entries, reading.inventory.workloads)
        typer.echo(
            summary(made, outcomes, reading.inventory.nodes, checkout.unread), err=output is not PlanFormat.TABLE
        )
        if output is PlanFormat.TABLE:
            _note(list(made.notes))
            return
    _print(made, output, top)


@app.command()
@with_prometheus
@with_cluster
def export(
    access: Access,
    prometheus: "PrometheusAccess",
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    namespace: own.Namespaces = None,
    all_namespaces: own.AllNamespaces = False,
    kind: own.Kinds = None,
    selector: own.Selector = None,
    window: own.Window = None,
    catalog: own.Catalog = None,
    region: own.Region = "",
    settings_file: options.SettingsFile = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the scenario that DIR holds.")] = False,
) -> None:
    """Write the cluster's history as a scenario for `replay`. It only reads."""
    from kubesnug.app.plan.export import export as write
    from kubesnug.app.plan.gaps import notes
    from kubesnug.app.plan.reading import read_cluster
    from kubesnug.cluster.tasks import run_for_result

    settings = own.with_sizing(options.load_settings(settings_file), window)
    chosen, prices = own.filter_of(namespace, all_namespaces, kind, selector), own.prices_of(settings, catalog, region)
    check_writable(folder, folder=True)
    if not force and folder.is_dir() and any(folder.iterdir()):
        raise InputError(folder, "is not empty; name a new folder, or pass --force")
    read = read_cluster(access, prometheus, settings.of(SizingSettings).window, chosen.namespaces, whole_cluster=True)
    reading = run_for_result(read)
    scenario, price_sources = write(folder, reading, chosen, reading.prices(prices), region)
    remarks = [*notes(reading.inventory, reading.evidence, filtered=bool(chosen.namespaces))]
    _note([*remarks, price_sources])
    typer.echo(f"Wrote {len(scenario.workloads):,} pods' history to {folder}. Next: kubesnug replay {folder}", err=True)


def _print(made: "Plan", output: PlanFormat, top: int | None) -> None:
    from kubesnug.app.plan.reports.as_csv import as_csv
    from kubesnug.app.plan.reports.as_document import as_json, as_yaml
    from kubesnug.app.plan.reports.as_text import as_text

    if output is PlanFormat.TABLE:
        typer.echo(as_text(made, shutil.get_terminal_size((PIPED_WIDTH, 0)).columns, top))
    else:
        typer.echo({PlanFormat.JSON: as_json, PlanFormat.YAML: as_yaml, PlanFormat.CSV: as_csv}[output](made))
    if output is PlanFormat.CSV:
        _note(list(made.notes))


def _note(notes: list[str]) -> None:
    from kubesnug.core.text import printable

    for note in notes:
        typer.echo(f"note: {printable(note)}", err=True)
