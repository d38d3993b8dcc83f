import os
import shutil
import subprocess
import sys
from pathlib import Path

import kubesnug

CALLEE = "from kubesnug.core.kernel import kernel\n@kernel\ndef inner():\n    return {}\n"
CALLER = "from kubesnug.core.kernel import kernel\nfrom kubesnug.features.callee import inner\n"
CALLER += "@kernel\ndef outer():\n    return inner()\n"
SHOW = "from kubesnug.features.caller import outer; print(outer(), sum(outer.stats.cache_hits.values()))"


def test_a_cached_kernel_is_used_until_one_that_it_calls_changes(tmp_path):
    package = tmp_path / "kubesnug"
    shutil.copytree(Path(kubesnug.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "features/caller.py").write_text(CALLER)

    def result_and_hits(value):
        (package / "features/callee.py").write_text(CALLEE.format(value))
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", "-c", SHOW], env=environment, text=True).split()

    assert [result_and_hits(value) for value in (1, 1, 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
