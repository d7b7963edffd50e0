"""A command stops when it is told to."""

import subprocess
import sys

STOPPED_IN_A_CALLBACK = """
import ctypes, signal, sys, time
from frugalfed import cli

def work(prog_name):
    try:
        ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
        for _ in range(500):
            time.sleep(0.01)
    except KeyboardInterrupt:
        sys.exit(130)

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.app = work
cli.main()
"""


def test_a_signal_that_lands_in_a_callback_from_c_is_not_lost():
    assert subprocess.run([sys.executable, "-c", STOPPED_IN_A_CALLBACK], check=False).returncode == 130
