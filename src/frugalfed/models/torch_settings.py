"""PyTorch's defaults as they are after its import, whatever the user's program has made of them."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


class _DefaultType:
    """The default type is one for all threads, so the last of them to leave puts the user's back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._users_type = torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._users_type = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                torch.set_default_dtype(self._users_type)


_FLOAT32 = _DefaultType()


@contextmanager
def usual_settings() -> Iterator[None]:
    """New tensors are float32 and on the CPU, gradients are on, and nothing is cast by itself."""
    with _FLOAT32, torch.inference_mode(False), torch.enable_grad(), ExitStack() as others:
        # These two slow every operation, so they are used only where they change something.
        if torch.get_default_device().type != "cpu":
            others.enter_context(torch.device("cpu"))
        if torch.is_autocast_enabled("cpu"):
            others.enter_context(torch.autocast("cpu", enabled=False))
        yield
