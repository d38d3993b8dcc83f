"""Ports, child processes and waiting, for tests that run real servers."""

import atexit
import errno
import secrets
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

# Below the range from which the kernel picks ports for outgoing connections.
_PORTS = range(20_000, 32_000)
_claims = []


def free_port() -> int:
    """A loopback port that nothing listens on. Its UDP twin is held until exit, so no other test process gets it."""
    while True:
        address = "127.0.0.1", secrets.choice(_PORTS)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _claims.append(claim)
            return address[1]


def wait_for(condition, what="", *, timeout=30.0, every=None):
    """Call `condition` until it returns something true, and return that. By default a long wait asks less often."""
    began = time.monotonic()
    while not (result := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"waited {timeout:g} s in vain for {what or condition}")
        time.sleep(every or min(0.03 + waited / 6, 0.3))
    return result


class Child:
    """A process whose output goes to `log`. It is stopped at the end of a `with` block, and at the latest at exit.

    Start it from the main thread: the kernel would end it with any other thread that had started it.
    """

    def __init__(self, command, log: Path, **options):
        assert threading.current_thread() is threading.main_thread()
        self.name = Path(command[0]).name
        self.log = log
        self.process = self._start(command, **options)
        atexit.register(self.kill)

    def _start(self, command, **options):
        # With setpriv (Linux), the kernel ends the child even when the test run itself is killed.
        guard = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
        with self.log.open("ab") as output:
            return subprocess.Popen(
                [*guard, *map(str, command)], stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, what="its start", *, timeout=60.0):
        """Like the function, but fail at once, showing the log, if the process ends first."""

        def met():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, f"{self.name} ended with status {self.process.returncode} before {what}"
            return result

        try:
            return wait_for(met, f"{self.name}: {what}", timeout=timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.output()[-4000:]}") from None

    def freeze(self):
        """A signal takes effect only when a thread gets to it, and the others work on until then."""
        self.process.send_signal(signal.SIGSTOP)
        threads = Path("/proc", str(self.process.pid), "task")
        wait_for(lambda: all(") T " in each.read_text() for each in threads.glob("*/stat")), "its stop", every=0.001)

    def stop(self, how=signal.SIGTERM, *, timeout=10.0) -> int:
        """Signal the process, kill it if it outlasts `timeout`, and return its exit status."""
        self.process.send_signal(how)
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
        atexit.unregister(self.kill)
        return self.process.wait()

    def kill(self) -> int:
        return self.stop(signal.SIGKILL)
