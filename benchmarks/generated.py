"""kubesnug's waste against the cheaper of VPA and KRR on generated clusters, from seeds that nothing was tuned on.

Usage, from the checkout: python -m benchmarks.generated
"""

import tempfile
from pathlib import Path

from benchmarks.replay import print_row, run
from kubesnug.app.replay.files.scenario import write_scenario
from kubesnug.app.replay.generate import generate
from kubesnug.core.units import MIB, Amount

SEEDS = (101, 102, 103)
CLUSTERS = {
    "3,000 tiny services": {"services": 3000, "typical": Amount(0.002, 40 * MIB), "java_share": 0.1},
    "400 small services": {},
}
FIGURES = ("cost", "floor", "cpu_overload_pct", "memory_overload_pct", "moves_per_workload_day", "within_budget")


def main():
    print_row("Cluster", "Seed", *FIGURES, "waste over the best peer's")
    print_row(*["---"] * (3 + len(FIGURES)))
    for name, options in CLUSTERS.items():
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                write_scenario(Path(folder), generate(seed=seed, **options))
                ours, *peers = (run("replay", folder, "--policy", policy) for policy in ("pooled", "vpa", "krr"))
            ratio = ours["waste"] / min(peer["waste"] for peer in peers)
            print_row(name, seed, *(ours[each] for each in FIGURES), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
