"""`kubesnug` with a wall clock that SIGUSR1 puts an hour back, and SIGUSR2 an hour on."""

import os
import signal
import subprocess
import time

from kubesnug.app.cli.main import main

real_time, skew = time.time, []
time.time = lambda: real_time() + sum(skew)
signal.signal(signal.SIGUSR1, lambda *_: skew.append(-3600))
signal.signal(signal.SIGUSR2, lambda *_: skew.append(3600))
# Through a pipe, the log is spared when a test stops this process from writing to files.
copier = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
for stream in (1, 2):
    os.dup2(copier.stdin.fileno(), stream)
main()
