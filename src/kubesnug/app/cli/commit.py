"""`kubesnug commit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubesnug.app.cli import options
from kubesnug.app.cli.options import Format
from kubesnug.app.cli.plan_options import Catalog, prices_of
from kubesnug.app.cli.replay import Report, check_report

if TYPE_CHECKING:
    from kubesnug.core.rates import Rate

app = typer.Typer()

DemandPath = Annotated[
    Path,
    typer.Argument(metavar="DEMAND", help="A file with the columns time and nodes, or a replay's --decisions folder."),
]
OnDemand = Annotated[str | None, typer.Option(metavar="P", help="The price of a node-hour on demand.")]
Monthly = Annotated[str | None, typer.Option(metavar="P", help="The price of a node-hour when bought for a month.")]
Yearly = Annotated[str | None, typer.Option(metavar="P", help="The price of a node-hour when bought for a year.")]
ThreeYear = Annotated[str | None, typer.Option(metavar="P", help="The same when bought for three years.")]
Currency = Annotated[str, typer.Option(metavar="CODE", help="That of the typed prices.", show_default="USD")]
Saving = Annotated[
    str | None, typer.Option(metavar="PCT", help="If DEMAND is today's nodes: the saving that `plan` shows.")
]
Spot = Annotated[str | None, typer.Option(metavar="P", help="The price of a spot node-hour.")]
SpotShare = Annotated[
    str | None,
    typer.Option(metavar="PCT", help="How much of the demand may run on spot.", show_default="30 with --spot, else 0"),
]
OwnedFlags = Annotated[
    list[str] | None,
    typer.Option(
        metavar="N,KEY=VALUE",
        help="Nodes already committed to, as in 10,until=2026-07-01,price=0.06. Repeat it for several.",
    ),
]
InstanceType = Annotated[str, typer.Option(metavar="NAME", help="The machine that the demand is counted in.")]
Region = Annotated[str, typer.Option(metavar="NAME", help="The region whose prices count.")]
Timezone = Annotated[
    str | None, typer.Option(metavar="NAME", help="For months, and for times with no offset.", show_default="UTC")
]
BacktestFrom = Annotated[
    str | None, typer.Option(metavar="YYYY-MM", help="The first month to test advice on.", show_default="halfway")
]


@app.command()
def commit(
    source: DemandPath,
    on_demand: OnDemand = None,
    monthly: Monthly = None,
    yearly: Yearly = None,
    three_year: ThreeYear = None,
    spot: Spot = None,
    spot_share: SpotShare = None,
    currency: Currency = "",
    saving: Saving = None,
    owned: OwnedFlags = None,
    catalog: Catalog = None,
    instance_type: InstanceType = "",
    region: Region = "",
    timezone: Timezone = None,
    backtest_from: BacktestFrom = None,
    settings_file: options.SettingsFile = None,
    report: Report = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Work out how many nodes to buy for three years, by the year and by the month."""
    from kubesnug.features.commitments.decisions.advice import advise
    from kubesnug.features.commitments.demand import less_saving, read_demand
    from kubesnug.features.commitments.flags import read_owned, read_rates, read_share, read_zone
    from kubesnug.features.commitments.reports.views import as_json, as_page, as_text
    from kubesnug.formats.pages.pages import write_page

    check_report(report)
    zone = read_zone(timezone) if timezone else None
    prices = prices_of(options.load_settings(settings_file), catalog)
    demand = read_demand(source, prices, instance_type, region, zone)
    demand = less_saving(demand, read_share("--saving", saving)) if saving else demand
    prices.check_region(demand.region)
    prices = prices.in_currency(prices.currency_of([demand.instance_type]))
    typed: dict[Rate, str | None] = {"on_demand": on_demand, "monthly": monthly, "yearly": yearly, "spot": spot}
    rates = read_rates({**typed, "three_year": three_year}, spot_share, currency, prices, demand)
    held, rates = read_owned(owned or [], rates, zone)
    advice = advise(demand, rates, held, backtest_from)
    options.show(output, advice, as_json, as_text)
    if report:
        write_page(report, as_page(advice))
    options.written(report=report)
