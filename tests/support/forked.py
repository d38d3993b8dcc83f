"""`kubesnug` in a process of its own, forked from one that has loaded it already.

Loading takes two seconds of CPU, and the tests start it hundreds of times. The chart's pods start the real command.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import suppress

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])


class Forked:
    """The part of `subprocess.Popen` that the tests use. `arguments` are Python's, and the outputs are appended to."""

    def __init__(self, arguments, env, stdout, stderr):
        self.args = [*map(str, arguments)]
        for each in (stdout, stderr):
            each.touch()
        self._process = _CONTEXT.Process(target=_run, args=(self.args, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, env, stdout, stderr):
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(env)
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__")
        case ["-c", program, *rest]:
            sys.argv = ["-c", *rest]
            exec(program, {"__name__": "__main__"})
        case _:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
