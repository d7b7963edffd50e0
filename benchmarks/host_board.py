"""The C core, built for this computer and driven from Python. The benchmark and the tests both use it."""

import ctypes
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from frugalfed.exports.c_project import write_c_project
from frugalfed.fleet.transport import Party

RULES = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-ffp-contract=off"]
OK, BAD_ROW, BAD_LABEL, BUSY, EMPTY, DIVERGED, DAMAGED, OLDER = range(8)
IN_RUN, MAY_SLEEP, RUN_ENDED, REFUSED = range(4)
FORWARD = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.POINTER(ctypes.c_float)] * 3)
_LAYOUT = """
#include "frugalfed.h"
const size_t layout[] = {sizeof(ff_device), sizeof(ff_state), offsetof(ff_device, sleeps), offsetof(ff_device, news),
    offsetof(ff_state, parameters), FF_PARAMETERS, FF_OUTPUTS, offsetof(ff_state, labels), FF_SLOTS};
const float alone_step = FF_ALONE_STEP;
"""


def built(model, folder, slots=5, *flags):
    """Export a model, and load its core as a library."""
    folder = Path(folder)
    write_c_project(model, folder, slots)
    (folder / "layout.c").write_text(_LAYOUT)
    command = ["cc", *RULES, "-O1", "-shared", "-fPIC", *flags, "frugalfed.c", "layout.c", "-lm", "-o", "core.so"]
    subprocess.run(command, cwd=folder, check=True)
    core = ctypes.CDLL(str(folder / "core.so"))
    core.ff_checksum.restype = ctypes.c_uint32
    return core


class HostBoard:
    """One `ff_device`."""

    def __init__(self, core, seed=1, forward=None):
        self.core = core
        layout = (ctypes.c_size_t * 9).in_dll(core, "layout")
        size, self._state_size, self._sleeps, self._news, start, count, self._outputs, labels, slots = layout
        self.device = ctypes.create_string_buffer(size)
        self.parameters = np.frombuffer(self.device, np.float32, count, start)
        self.labels = np.frombuffer(self.device, np.float32, slots, labels)
        self.lock = threading.RLock()
        self._forward = forward and FORWARD(forward)
        self._seed = seed
        self.reset()

    def reset(self):
        with self.lock:
            self.core.ff_start(self.device, self._seed, self._forward, None)

    @property
    def news(self):
        return self.device.raw[self._news]

    def wake(self):
        """As a board that wants to sleep again."""
        self.device[self._sleeps] = 1
        self.device[self._news] = IN_RUN

    def checksum(self):
        return self.core.ff_checksum(self.device)

    def _call(self, name, values, *more):
        """Floats are a sample, and doubles a row."""
        values = np.ascontiguousarray(values)
        function = getattr(self.core, f"{name}_sample" if values.dtype == np.float32 else name)
        with self.lock:
            return function(self.device, values.ctypes.data_as(ctypes.c_void_p), *more)

    def predict(self, values):
        """The answer, or else the code of the refusal."""
        answer = (ctypes.c_double * self._outputs)()
        return self._call("ff_predict", values, answer) or np.array(answer)

    def offer(self, values, label):
        return self._call("ff_offer", values, ctypes.c_double(label))

    def learn_alone(self, step=None):
        step = ctypes.c_float.in_dll(self.core, "alone_step") if step is None else ctypes.c_float(step)
        return self.core.ff_learn_alone(self.device, step)

    def save(self):
        """The bytes, or None while there are none."""
        pointer = ctypes.c_void_p()
        with self.lock:
            if self.core.ff_save(self.device, ctypes.byref(pointer)) == OK:
                return ctypes.string_at(pointer, self._state_size)
        return None

    def restore(self, saved):
        with self.lock:
            return self.core.ff_restore(self.device, saved, ctypes.c_size_t(len(saved)))

    def _frame(self, function, *arguments):
        reply = ctypes.create_string_buffer(242)
        with self.lock:
            size = function(self.device, *arguments, reply)
        return reply.raw[:size]

    def greet(self):
        return self._frame(self.core.ff_greet)

    def receive(self, frame):
        return self._frame(self.core.ff_receive, frame, ctypes.c_size_t(len(frame)))

    @contextmanager
    def linked(self, transport, name, way=lambda frame: [frame], greet_after=0.05):
        """As a board with its own MQTT client. `way` gives what arrives of a frame, in either direction."""
        heard = threading.Event()
        closing = threading.Event()
        self.sent = []

        def send(frame):
            self.sent.append(frame)
            for arriving in way(frame):
                link.publish(transport.topic("from", name), arriving)

        def answer(_, frame):
            for arriving in way(frame):
                if reply := self.receive(arriving):
                    heard.set()
                    send(reply)

        def greet():
            send(self.greet())
            while not closing.wait(greet_after):
                if not heard.is_set() and self.news == IN_RUN:
                    send(self.greet())
                heard.clear()

        link = transport.link(Party(name, [transport.topic("to", name)], answer))
        with link.opened():
            greeter = threading.Thread(target=greet, daemon=True)
            greeter.start()
            try:
                yield self
            finally:
                closing.set()
                greeter.join()
