"""Shows whether a real `kubesnug run --leader-elect` keeps its memory flat while pods and workloads come and go.

Usage, from the checkout: python -m benchmarks.soak [--minutes N]. It reads /proc, so it needs Linux.
"""

import argparse
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from kubesnug.core.units import MIB, MINUTE
from tests.support.churn import Churn
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller
from tests.support.metrics_api import MetricsApi

SAMPLES = 20


def resident(controller):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{controller.process.pid}/status").read_text())[1]) * 1024 / MIB


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plane = stack.enter_context(ControlPlane(folder))
        api = plane.api
        churn = stack.enter_context(Churn(api, stack.enter_context(MetricsApi(api)), api.namespace(enrolled=True)))
        controller = stack.enter_context(Controller(plane.kubeconfig, folder, "--leader-elect"))
        controller.wait_until_ready(api)
        began, rows = time.monotonic(), []
        print("minute    pods  resident MiB")
        for _ in range(SAMPLES):
            time.sleep(minutes * MINUTE / SAMPLES)
            rows.append(((time.monotonic() - began) / MINUTE, churn.made, resident(controller)))
            print("{:6.1f} {:7} {:13.1f}".format(*rows[-1]), flush=True)
        placed = controller.output().count(": Nominated: ")

    _, pods, memory = np.array(rows[SAMPLES // 2 :]).T
    print(f"{placed} pods placed. In the second half, memory went from {memory[0]:.1f} to {memory[-1]:.1f} MiB,")
    print(f"a trend of {np.polyfit(pods, memory, 1)[0] * 1000:+.2f} MiB for each 1,000 pods.")


if __name__ == "__main__":
    main()
