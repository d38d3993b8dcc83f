"""`kubesnug uninstall`, and `kubesnug tidy` for single features."""

from typing import TYPE_CHECKING, Annotated

import typer

from kubesnug.app.cli import options
from kubesnug.app.cli.cluster_options import duration, with_cluster
from kubesnug.app.cli.prometheus_options import with_prometheus
from kubesnug.app.cli.restore import Home, finishing_command, next_step
from kubesnug.cluster.kube.access import Access
from kubesnug.core.errors import InputError

if TYPE_CHECKING:
    from kubesnug.cluster.metrics.access import PrometheusAccess


@with_prometheus
@with_cluster
def uninstall(
    access: Access,
    prometheus: "PrometheusAccess",
    home: Home = None,
    restore: Annotated[bool, typer.Option("--restore", help="Also put original sizes and HPA targets back.")] = False,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long oversold nodes may take to drain.")] = "1h",
    settings_file: options.SettingsFile = None,
) -> None:
    """Stop running controllers from acting, and undo all that would need them. It is safe to repeat."""
    import asyncio

    from kubesnug.app.controller.telemetry.logs import start_logging
    from kubesnug.app.undo.uninstall import uninstall

    longest, settings = duration(timeout, "--timeout"), options.salvaged_settings(settings_file)
    try:
        endpoint = prometheus.endpoint() if prometheus.url else None
    except InputError as error:  # it only helps to judge room in a drain
        typer.echo(f"warning: going on without Prometheus: {error}", err=True)
        endpoint = None
    start_logging(as_json=False)
    asyncio.run(uninstall(access, settings, endpoint, home, longest, restore=restore))
    typer.echo("kubesnug can now be removed. A controller that starts from now on acts again.")
    if restore:
        for line in asyncio.run(_rest_of_restore(access, home)):
            typer.echo(line)


async def _rest_of_restore(access: Access, home: str | None) -> list[str]:
    from kubesnug.app.restore.restore import RestoreOptions, Restorer
    from kubesnug.cluster.kube.client import Kube
    from kubesnug.cluster.kube.pause import find_home

    async with Kube(access) as kube:
        home = await find_home(kube, home)
        rest = await Restorer(kube, RestoreOptions(home, 0, 0, dry_run=True), lambda _: None).restore()
    if not rest.restart_helps:
        return []
    return ["Some pods do not have their original sizes yet.", *next_step(rest, finishing_command(access, home))]


@with_cluster
def tidy(
    access: Access,
    home: Home = None,
    settings_file: options.SettingsFile = None,
    after_pods: Annotated[
        str | None, typer.Option(metavar="LABELS", help="First wait until no such pod runs in kubesnug's namespace.")
    ] = None,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for those pods.")] = "10m",
) -> None:
    """Undo what the features that the settings switch off have left behind. It is safe to repeat."""
    import asyncio

    from kubesnug.app.controller.telemetry.logs import start_logging
    from kubesnug.app.undo.tidy import outlast_pods, tidy
    from kubesnug.cluster.kube.client import Kube
    from kubesnug.cluster.kube.pause import find_home

    if not settings_file:
        raise InputError("--settings", "is needed, to tell which features are switched off")
    longest, settings = duration(timeout, "--timeout"), options.load_settings(settings_file)

    async def connected() -> None:
        async with Kube(access) as kube:
            found = await find_home(kube, home)
            if after_pods:
                await outlast_pods(kube, found, after_pods, longest)
            await tidy(kube, settings, found)

    start_logging(as_json=False)
    asyncio.run(connected())
    typer.echo("Nothing waits for a feature that is switched off.")
