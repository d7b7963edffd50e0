"""PyTorch's generator and threads, which the whole process shares; and a hash of a module's weights."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

# PyTorch has one generator and one forward-mode level for the whole process.
GLOBAL_STATE = threading.RLock()


@contextmanager
def drawing_from(seed: int) -> Iterator[None]:
    with GLOBAL_STATE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def seeded(make: Callable[[], Any], seed: int) -> Any:
    """Call `make` under a seed, leaving PyTorch's own generator as it was."""
    with drawing_from(seed):
        return make()


def one_thread_in_a_worker() -> None:
    """OpenMP keeps its count for each thread apart."""
    if threading.current_thread().name.startswith("frugalfed"):
        torch.set_num_threads(1)


def digest_of(*modules: nn.Module | None) -> str:
    digest = hashlib.sha256()
    for module in filter(None, modules):
        for part in module.parameters():
            digest.update(part.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
