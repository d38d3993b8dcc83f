"""`kubesnug pause`, `resume` and `restore`."""

import shlex
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from kubesnug.app.cli import options
from kubesnug.app.cli.cluster_options import connect, duration, with_cluster
from kubesnug.app.cli.options import Format
from kubesnug.app.cli.run import DryRun
from kubesnug.cluster.kube.access import Access
from kubesnug.core.errors import ServiceError
from kubesnug.core.text import printable

if TYPE_CHECKING:
    from kubesnug.app.restore.restore import Restored

app = typer.Typer()

Home = Annotated[
    str | None,
    typer.Option("--home", metavar="NAMESPACE", help="Where kubesnug keeps its own objects.", show_default="looked up"),
]


@app.command()
@with_cluster
async def pause(access: Access, home: Home = None, output: options.Output = Format.TABLE) -> None:
    """Wake every app, and stop every change but the placing of new pods, on all replicas and across restarts."""
    await _switch(access, home, output, paused=True)


@app.command()
@with_cluster
async def resume(access: Access, home: Home = None, output: options.Output = Format.TABLE) -> None:
    """End a pause. After an uninstall, let the controllers act again once they restart."""
    await _switch(access, home, output, paused=False)


@app.command()
@with_cluster
async def restore(
    access: Access,
    home: Home = None,
    pace: Annotated[str, typer.Option(metavar="DURATION", help="The time between two changes.")] = "200ms",
    restart: Annotated[
        bool, typer.Option("--restart", help="Replace the pods that cannot get their size back in place.")
    ] = False,
    limit: Annotated[
        str | None,
        typer.Option(
            "--timeout",
            metavar="DURATION",
            help="How long to wait without progress.",
            show_default="30s; 10m with --restart",
        ),
    ] = None,
    trust_unsealed: Annotated[
        bool,
        typer.Option("--trust-unsealed", help="Also follow records that cannot be verified, as when the key is lost."),
    ] = False,
    dry_run: DryRun = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Pause, wake every app, and put back every original size and HPA target. It needs no running controller."""
    from kubesnug.app.restore.restore import RestoreOptions, Restorer
    from kubesnug.cluster.kube.pause import home_to_pause
    from kubesnug.formats.pages.documents import json_text

    times = duration(pace, "--pace"), duration(limit or ("10m" if restart else "30s"), "--timeout")

    async with connect(access) as kube:
        chosen = RestoreOptions(
            await home_to_pause(kube, home, _warn), *times, dry_run, trust_unsealed, restart=restart
        )
        result = await Restorer(kube, chosen, lambda line: typer.echo(line, err=output is Format.JSON)).restore()
    finish = finishing_command(access, home, trust_unsealed=trust_unsealed) if result.restart_helps else None
    if output is Format.JSON:
        found = {"restored": result.restored, "left": result.left, "nodes_needed": result.nodes_needed}
        typer.echo(json_text({"dry_run": dry_run, **found, "finish": finish}))
    elif not dry_run:
        typer.echo(f"Restored: {len(result.restored)}. kubesnug is paused until `kubesnug resume`.")
    elif not result.restored:
        typer.echo("Nothing would be restored.")
    if result.left:
        lines = (printable(f"  {name}: {cause}") for name, cause in result.left.items())
        raise ServiceError("\n".join(["not restored in place:", *lines, *next_step(result, finish)]))


def finishing_command(access: Access, home: str | None, *, trust_unsealed: bool = False) -> str:
    """For the same cluster, as the same user."""
    named = {"home": home, "kubeconfig": access.kubeconfig, "context": access.context, "cluster": access.cluster}
    pairs = [
        *named.items(),
        ("user", access.user),
        ("as", access.as_user),
        *(("as-group", each) for each in access.as_groups),
    ]
    flags = [f"--{name}={value}" for name, value in pairs if value] + ["--trust-unsealed"] * trust_unsealed
    return shlex.join(["kubesnug", "restore", "--restart", *flags])


def next_step(result: "Restored", finish: str | None) -> list[str]:
    nodes = ", ".join(f"{count} x {name}" for name, count in Counter(result.nodes_needed).items())
    needs = [printable(f"They need more nodes: {nodes}. Without a node autoscaler, add those yourself.")] * bool(nodes)
    return [*needs, "To finish, replace pods one at a time for each workload:", f"  {finish}"] if finish else []


def _warn(text: str) -> None:
    typer.echo(printable(f"warning: {text}"), err=True)


async def _switch(access: Access, home: str | None, output: Format, *, paused: bool) -> None:
    import json

    from kubesnug.cluster.kube.pause import NAME, home_to_pause, set_paused, undo_dismissal
    from kubesnug.cluster.sweeper import Sweeper
    from kubesnug.features.sleep.undo import wake_apps

    async with connect(access) as kube:
        await set_paused(kube, found := await home_to_pause(kube, home, _warn), paused)
        if not paused:
            await undo_dismissal(kube, found)
        sweeper = Sweeper(kube)
        for name in await wake_apps(sweeper) if paused else ():
            typer.echo(f"woke {name}", err=output is Format.JSON)
    for name, cause in sweeper.swept.failed.items():
        _warn(f"waking {name} is left to the controller: {cause}")
    if output is Format.JSON:
        typer.echo(json.dumps({"paused": paused, "home": found}))
    else:
        typer.echo(f"kubesnug is {'paused' if paused else 'resumed'} (ConfigMap {found}/{NAME}).")
