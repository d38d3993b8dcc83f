"""Advice for scripts."""

from kubesnug.core.arrays import Ints
from kubesnug.features.commitments.model import Advice, CommitmentBacktest, CommitmentPurchase
from kubesnug.features.commitments.reports import wording
from kubesnug.formats.pages.documents import json_text

FORMAT_VERSION = 1
DIGITS = 6


def as_json(advice: Advice) -> str:
    rates, (start, end) = advice.rates, wording.span(advice)
    document = {
        **_steady(advice.optimum),
        "simple": _steady(advice.simple),
        "uncommitted": _costs(advice.uncommitted),
        "resized_each_year": advice.resized and _changing(advice.resized),
        "backtest": advice.backtest and _backtest(advice.backtest),
        "prices": {
            **{rate: getattr(rates, rate) for rate in ("on_demand", "monthly", "yearly", "spot")},
            "spot_share_pct": round(100 * rates.spot_share, DIGITS),
            "currency": rates.currency or None,
            "guessed": list(rates.guessed),
        },
        "demand": {
            "from": start,
            "until": end,
            "hours": round(float(advice.month_hours.sum()), DIGITS),
            "missing_hours": round(wording.missing_hours(advice), DIGITS),
            "partial_months": advice.partial_months,
        },
        "notes": wording.notes(advice),
        "version": FORMAT_VERSION,
    }
    return json_text(document)


def _backtest(backtest: CommitmentBacktest) -> dict[str, object]:
    return {
        "from": backtest.advice.months[0],
        "advice": _changing(backtest.advice),
        "simple": _changing(backtest.simple),
        "uncommitted": _costs(backtest.uncommitted),
        "hindsight": _changing(backtest.hindsight),
    }


def _steady(purchase: CommitmentPurchase) -> dict[str, object]:
    return {"yearly": int(purchase.yearly[0]), "monthly": _by_month(purchase, purchase.monthly), **_costs(purchase)}


def _changing(purchase: CommitmentPurchase) -> dict[str, object]:
    return _steady(purchase) | {"yearly": _by_month(purchase, purchase.yearly)}


def _by_month(purchase: CommitmentPurchase, counts: Ints) -> dict[str, int]:
    return dict(zip(purchase.months, counts.tolist(), strict=True))


def _costs(purchase: CommitmentPurchase) -> dict[str, object]:
    return {
        "cost": round(purchase.cost, DIGITS),
        "cost_by_layer": {layer: round(float(costs.sum()), DIGITS) for layer, costs in purchase.costs.items()},
        "unused_node_hours": round(purchase.unused_node_hours, DIGITS),
    }
