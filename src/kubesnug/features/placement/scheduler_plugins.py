"""The scheduler plugins that kubesnug has a policy for, and how their arguments translate."""

from collections.abc import Callable

from kubesnug.core import scoring
from kubesnug.core.units import RESOURCES
from kubesnug.formats.yaml.convert import choose
from kubesnug.formats.yaml.document import Value


class Args:
    """One plugin's arguments. Whatever is not taken is reported as ignored."""

    def __init__(self, value: Value) -> None:
        self.value = value
        self.left = {key: each for key, each in value.entries().items() if key not in ("apiVersion", "kind")}

    def take(self, key: str) -> Value:
        self.left.pop(key, None)
        return self.value.get(key)

    def open(self, key: str) -> Callable[[str], Value]:
        """Take from the keys below this one."""
        group = self.take(key)
        self.left |= {f"{key}.{name}": each for name, each in group.entries().items()}
        return lambda name: self.left.pop(f"{key}.{name}", None) or group.get(name)

    def by_resource(self, value: Value, *, others_off: bool = False) -> Value:
        """CPU and memory from a map, or from a list of names and weights. `others_off` zeroes one that is left out."""
        if isinstance(value.data, list):
            given = {item.get("name").text(): weight_of(item) for item in value.items()}
        else:
            given = value.entries()
        self.left |= {each.path: each for name, each in given.items() if name not in RESOURCES}
        unnamed = dict.fromkeys(RESOURCES, value.holding("0")) if given and others_off else {}
        return value.holding(unnamed | {name: each for name, each in given.items() if name in RESOURCES})


def weight_of(item: Value) -> Value:
    """kube-scheduler reads a missing weight, and a weight of 0, as 1."""
    weight = item.get("weight")
    return weight.holding("1") if weight.data in (None, "0") else weight


# A policy, and values for its keys; None when kubesnug has no policy for the plugin as configured.
Translation = tuple[type[scoring.ScoringPolicy], dict[str, Value]] | None


def _target_load_packing(args: Args) -> Translation:
    return scoring.TargetLoadPacking, {
        "targetUtilization": args.take("targetUtilization"),
        "defaultCpu": args.open("defaultRequests")("cpu"),
        "requestsMultiplier": args.take("defaultRequestsMultiplier"),
    }


def _load_variation(args: Args) -> Translation:
    return scoring.LoadVariationRiskBalancing, {
        key: args.take(key) for key in ("safeVarianceMargin", "safeVarianceSensitivity")
    }


def _low_risk(args: Args) -> Translation:
    return scoring.LowRiskOverCommitment, {
        "smoothingWindowSize": args.take("smoothingWindowSize"),
        "riskLimitWeights": args.by_resource(args.take("riskLimitWeights")),
    }


def _resources_fit(args: Args) -> Translation:
    take = args.open("scoringStrategy")
    strategy = take("type")
    strategies: dict[str, type[scoring.ScoringPolicy] | None] = {
        "LeastAllocated": scoring.LeastAllocated,
        "MostAllocated": scoring.MostAllocated,
        "RequestedToCapacityRatio": None,
    }
    policy = choose(strategy.text(), strategies, "strategy", strategy) if strategy.data else scoring.LeastAllocated
    return (policy, {"resourceWeights": args.by_resource(take("resources"), others_off=True)}) if policy else None


def _resources_allocatable(args: Args) -> Translation:
    mode = args.take("mode")
    reverse = choose(mode.text(), {"Least": "false", "Most": "true"}, "mode", mode) if mode.data else "false"
    return scoring.SmallestNodeFirst, {
        "resourceWeights": args.by_resource(args.take("resources"), others_off=True),
        "reverse": mode.holding(reverse),
    }


def _load_aware(args: Args) -> Translation:
    seconds = args.take("estimatedSecondsAfterPodScheduled")
    return scoring.LoadAware, {
        "usageThresholds": args.by_resource(args.take("usageThresholds"), others_off=True),
        "estimatedScalingFactors": args.by_resource(args.take("estimatedScalingFactors")),
        "resourceWeights": args.by_resource(args.take("resourceWeights"), others_off=True),
        "dominantResourceWeight": args.take("dominantResourceWeight"),
        "estimateFor": seconds.holding(f"{seconds.text()}s") if seconds.data else seconds,
    }


PLUGINS: dict[str, Callable[[Args], Translation]] = {
    "TargetLoadPacking": _target_load_packing,
    "LoadVariationRiskBalancing": _load_variation,
    "LowRiskOverCommitment": _low_risk,
    "NodeResourcesFit": _resources_fit,
    "NodeResourcesAllocatable": _resources_allocatable,
    "LoadAwareScheduling": _load_aware,
    # Its only argument is the path of a policy file inside the scheduler's own container.
    "Dynamic": lambda _: (scoring.MultiWindow, {}),
}
