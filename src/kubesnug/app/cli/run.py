"""`kubesnug run`, and `kubesnug sweep` for the times when it does not."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kubesnug.app.cli import options
from kubesnug.app.cli.cluster_options import connect, duration, with_cluster
from kubesnug.app.cli.options import Format, default_state_dir
from kubesnug.app.cli.prometheus_options import with_prometheus
from kubesnug.app.settings import AllSettings
from kubesnug.cluster.kube.access import Access
from kubesnug.core.errors import InputError, ServiceError

if TYPE_CHECKING:
    from kubesnug.cluster.metrics.access import PrometheusAccess

DryRun = Annotated[bool, typer.Option("--dry-run", help="Write nothing to the cluster; say what would be done.")]
LogFormat = Annotated[Literal["text", "json"], typer.Option(help="json gives one object a line.")]
Home = Annotated[
    str | None,
    typer.Option(
        "--home",
        metavar="NAMESPACE",
        help="Where kubesnug keeps its own objects.",
        show_default="its own namespace, or kube-system from outside the cluster",
    ),
]


@with_prometheus
@with_cluster
@options.with_settings
async def run(
    settings: AllSettings,
    access: Access,
    prometheus: "PrometheusAccess",
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to serve the webhook. A loopback --webhook-url implies it."),
    ] = None,
    webhook_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Register the webhook at this https address.")
    ] = None,
    webhook_service: Annotated[
        str | None, typer.Option(metavar="NAMESPACE/NAME[:PORT]", help="Register it behind this Service instead.")
    ] = None,
    dry_run: DryRun = False,
    metrics_interval: Annotated[str, typer.Option(metavar="DURATION", help="How often to read current use.")] = "15s",
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the history and the ledger.", show_default="~/.local/state/kubesnug"),
    ] = None,
    home: Home = None,
    leader_elect: Annotated[
        bool, typer.Option("--leader-elect", help="Run as one of several replicas, of which one acts.")
    ] = False,
    log_format: LogFormat = "text",
) -> None:
    """Size, place and move the pods of the namespaces labelled kubesnug.io/enabled=true, and meter all use."""
    from kubesnug.app.controller.start import RunOptions, run_controller
    from kubesnug.app.controller.telemetry.logs import start_logging
    from kubesnug.cluster.webhook.endpoint import webhook_endpoint

    if not (interval := duration(metrics_interval, "--metrics-interval")):
        raise InputError("--metrics-interval", "must be above 0")
    chosen = RunOptions(
        access=access,
        settings=settings,
        prometheus=prometheus.endpoint_if_given(),
        webhook=webhook_endpoint(listen, webhook_url, webhook_service),
        metrics_interval=interval,
        dry_run=dry_run,
        state_dir=state_dir or default_state_dir(),
        home=home,
        leader_elect=leader_elect,
    )
    start_logging(as_json=log_format == "json")
    await run_controller(chosen)


@with_cluster
async def sweep(
    access: Access,
    everything: Annotated[bool, typer.Option("--all", help="Let go of everything, however new.")] = False,
    dry_run: DryRun = False,
    settings_file: options.SettingsFile = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Release overdue pods and queued work, undo abandoned moves and repair HPA targets, without a controller."""
    import msgspec

    from kubesnug.app.undo.sweep import clean_up
    from kubesnug.formats.pages.documents import json_text

    settings = options.salvaged_settings(settings_file)

    async with connect(access) as kube:
        swept = await clean_up(kube, None if everything else settings, dry_run=dry_run)
    if output is Format.JSON:
        typer.echo(json_text({"dry_run": dry_run, **msgspec.structs.asdict(swept)}))
    else:
        verb = "would release" if dry_run else "released"
        typer.echo("\n".join(f"{verb} {pod}" for pod in swept.released) or "No pod is due for release.")
        for pod in swept.undone:
            typer.echo(f"{'would undo' if dry_run else 'undid'} the unfinished move of {pod}")
        for name in swept.withdrawn:
            typer.echo(f"{'would withdraw' if dry_run else 'withdrew'} what the node autoscaler was told by {name}")
        for name in swept.converted:
            typer.echo(f"{'would make' if dry_run else 'made'} the target of HPA {name} absolute again")
    if swept.failed:
        raise ServiceError("\n".join(f"{name} is left as it was: {cause}" for name, cause in swept.failed.items()))
