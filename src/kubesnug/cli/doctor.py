"""`kubesnug doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from kubesnug.adapters.kube.access import Access
from kubesnug.cli import options, plan_options
from kubesnug.cli.cluster_options import with_cluster
from kubesnug.cli.prometheus_options import with_prometheus
from kubesnug.model.settings.billing import BillingSettings

if TYPE_CHECKING:
    from kubesnug.adapters.metrics.access import Access as PrometheusAccess


@with_prometheus
@with_cluster
def doctor(
    access: Access,
    prometheus: "PrometheusAccess",
    namespace: plan_options.Namespaces = None,
    catalog: plan_options.Catalog = None,
    settings_file: options.SettingsFile = None,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Check versions, access, the webhook and metrics, and say how to fix each gap. It exits with 1 on a failure."""
    import asyncio
    import time

    from rich.console import Console

    from kubesnug.drivers.doctor.examination import examine
    from kubesnug.drivers.doctor.findings import Patient
    from kubesnug.drivers.doctor.views import as_json, as_text, healthy

    settings, namespaces = options.load_settings(settings_file), plan_options.filter_of(namespace).namespaces
    catalog = catalog or (Path(settings.of(BillingSettings).prices) if settings.of(BillingSettings).prices else None)
    patient = Patient(prometheus, settings, plan_options.prices_of(catalog), namespaces, time.time())
    findings = asyncio.run(examine(access, patient))
    if output is options.Format.JSON:
        typer.echo(as_json(findings))
    else:
        Console(highlight=False).print(as_text(findings))
    raise typer.Exit(0 if healthy(findings) else 1)
