"""Run the command line in a real process, which is forked from one that has already imported the library.

Importing takes a new interpreter two seconds, and the tests start hundreds of commands.
"""

import multiprocessing
import os
import signal
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "frugalfed.cli.options.fleet",
        "frugalfed.cli.options.training",
        "frugalfed.api.resume",
        "frugalfed.kernels.compiled",
        "frugalfed.kernels.descent",
        "frugalfed.kernels.zeroth_order",
        "numba.np.linalg",
        "paho.mqtt.client",
        "scipy.linalg",
    ]
)


def _run(words, folder, log, stdin, stdout, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(stdin.fileno() if stdin else os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(stdout.fileno(), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
    sys.argv = ["frugalfed", *words]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    from frugalfed.cli import main

    main()


def _as_file(end, mode):
    with end:
        return os.fdopen(os.dup(end.fileno()), mode)


class ForkedCommand:
    """As much of `subprocess.Popen` as the tests use. Its standard error goes to the file `log`."""

    def __init__(self, words, folder, log, *, piped=False):
        their_input, our_input = _CONTEXT.Pipe(duplex=False) if piped else (None, None)
        our_output, their_output = _CONTEXT.Pipe(duplex=False)
        arguments = (words, folder, log, their_input, their_output, dict(os.environ))
        self._process = _CONTEXT.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        their_output.close()
        self.stdout = _as_file(our_output, "rb")
        if piped:
            their_input.close()
            self.stdin = _as_file(our_input, "wb")

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("frugalfed", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self._process.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()
