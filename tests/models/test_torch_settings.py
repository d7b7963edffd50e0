"""A module trains to the same bits, whatever a program has made of PyTorch's global settings."""

from contextlib import contextmanager

import pytest
import torch
from support import blobs, sha
from texts import PROMPT, reviews
from torch import nn

import frugalfed as ff


@contextmanager
def default_type(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "float64": lambda: default_type(torch.float64),
    "bfloat16": lambda: default_type(torch.bfloat16),
    "another device": lambda: torch.device("meta"),
    "no gradients": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}


class WithState(nn.Module):
    """As a recurrent network does, it makes a tensor of the default type in each call."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)

    def forward(self, rows):
        return self.layer(torch.cat([rows, torch.ones(len(rows), 2)], dim=1))


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_module(setting):
    model = ff.TorchModel(WithState())

    def trained():
        problem = ff.Learning(blobs(), model, stream=ff.Stream(period=2, selector=ff.ODE()))
        return sha(ff.run(problem, ff.FedAvg(step_size=0.1, local_steps=2), 2, threads=2))

    with SETTINGS[setting]():
        changed = trained()
    assert changed == trained()


@pytest.mark.parametrize("setting", ["float64", "another device", "inference"])
@pytest.mark.parametrize("tune", ["adapter", "all"])
def test_a_pretrained_model(setting, tune, tiny):
    def trained():
        data = ff.read_table(reviews(rows=20), "liked", text="review", clients=1)
        method = ff.FedRZOScalar(step_size=0.01, local_steps=1, directions=2)
        return sha(ff.run(ff.Learning(data, ff.Pretrained(tiny, tune=tune, **PROMPT)), method, 1))

    with SETTINGS[setting]():
        changed = trained()
    assert changed == trained()
