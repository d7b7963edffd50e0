"""PyTorch modules as people write them."""

import types

import numpy as np
import pytest
import torch
from fleets import PATIENCE, started
from scipy.special import softmax
from support import blobs
from torch import nn

import frugalfed as ff

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 30, (600, 5))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(data, module, rounds=15, step=0.3, **options):
    return ff.run(ff.Learning(data, ff.TorchModel(module)), ff.FedAvg(step_size=step), rounds, **options)


class Wrapped(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self._forward = forward
        for name, part in parts.items():
            self.register_buffer(name, part) if isinstance(part, torch.Tensor) else self.add_module(name, part)

    def forward(self, *arguments, **named):
        return self._forward(self, *arguments, **named)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: types.SimpleNamespace(logits=z),
        lambda z: {"loss": None, "logits": z},
        lambda z: (z, "hidden"),
    ],
)
def test_every_form_of_output_trains_as_plain_logits_do(wrap):
    layer = nn.Linear(4, 3)
    found = trained(blobs(), Wrapped(lambda self, x: wrap(self.layer(x)), layer=layer), 3)
    assert found.x == pytest.approx(trained(blobs(), layer, 3).x, abs=1e-4)


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid(), nn.Sequential(nn.Sigmoid(), nn.Flatten(0))])
def test_one_logit_takes_the_steps_of_binary_cross_entropy(last):
    data, layer = blobs(30, classes=2, clients=1, test=0), nn.Linear(4, 1)
    found = trained(data, nn.Sequential(layer, last), 1)
    for _ in range(10):
        loss = nn.functional.binary_cross_entropy_with_logits(
            layer(torch.tensor(data.features))[:, 0], torch.tensor(data.labels)
        )
        for part, slope in zip(layer.parameters(), torch.autograd.grad(loss, list(layer.parameters())), strict=True):
            part.data -= 0.3 * slope
    assert found.x == pytest.approx(nn.utils.parameters_to_vector(layer.parameters()).detach().numpy(), abs=1e-4)


def tokens(forward, sparse=False):
    return Wrapped(forward, table=nn.Embedding(30, 4, sparse=sparse), head=nn.Linear(20, 2))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.slow
def test_token_ids_need_encode_false_and_then_come_as_integers(sparse):
    module = tokens(lambda self, ids: self.head(self.table(ids).flatten(1)), sparse)
    with pytest.raises(ff.InputError, match="encode=False"):
        trained(ff.read_table(IDS, IDS[:, 0] % 2), module)
    result = trained(ff.read_table(IDS, IDS[:, 0] % 2, clients=2, encode=False), module, 40)
    assert np.mean(result.model.predict(IDS) == IDS[:, 0] % 2) > 0.9


@pytest.mark.parametrize("keywords", [True, False])
@pytest.mark.slow
def test_named_inputs_come_each_in_its_own_type(keywords):
    def forward(self, input_ids, attention_mask):
        return self.head((self.table(input_ids) * attention_mask.softmax(1)[..., None]).flatten(1))

    module = tokens(forward if keywords else lambda self, batch: forward(self, **batch))
    rows = {"input_ids": IDS, "attention_mask": np.tile([9.0, 0, 0, 0, 0], (600, 1))}
    result = trained(ff.read_table(rows, IDS[:, 0] % 2, clients=2, encode=False), module, 40)
    assert np.mean(result.model.predict(rows) == IDS[:, 0] % 2) > 0.9


@pytest.mark.parametrize(("cell", "words"), [(np.nan, "every cell must be a number"), (2**24 + 1, "too large")])
def test_encode_false_changes_no_number_in_silence(cell, words):
    rows = IDS.astype(float)
    assert np.array_equal(ff.read_table(rows, IDS[:, 0] % 2, test=0, encode=False).features, IDS)
    rows[7, 2] = cell
    with pytest.raises(ff.InputError, match=words):
        ff.read_table(rows, IDS[:, 0] % 2, test=0, encode=False)


def test_a_sequence_comes_in_its_own_shape():
    windows = RNG.normal(size=(300, 8, 3))
    module = Wrapped(
        lambda self, x: self.head(self.cell(x)[0][:, -1]), cell=nn.LSTM(3, 8, batch_first=True), head=nn.Linear(8, 2)
    )
    assert trained(ff.read_table(windows, windows[:, -1, 0] > 0, clients=2), module, 10).summary["accuracy"] > 0.85


def test_batch_norm_on_one_value_a_channel():
    images = RNG.normal(size=(60, 1, 4, 4))
    data = ff.read_table(images, images.sum(axis=(1, 2, 3)) > 0, np.array(["a"] + ["b"] * 59))
    module = nn.Sequential(nn.Conv2d(1, 8, 4), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(8, 2))
    assert trained(data, module, 2, 0.05).summary["warnings"] == []


@pytest.mark.parametrize(
    "constant",
    [torch.eye(4).repeat(100, 100), torch.ones(1).expand(4, 4), torch.eye(4).to_sparse(), torch.eye(4) * (1 + 0j)],
    ids=["large", "expanded", "sparse", "complex"],
)
def test_constant_buffers_do_not_travel(constant):
    module = Wrapped(
        lambda self, x: self.layer(x @ self.mix.to_dense()[:4, :4].real), layer=nn.Linear(4, 3), mix=constant
    )
    assert trained(blobs(), module, 2).summary["bytes_up"] == trained(blobs(), module.layer, 2).summary["bytes_up"]


def projecting():
    return Wrapped(lambda self, x: self.layer(x @ self.mix), layer=nn.Linear(4, 3), mix=torch.randn(4, 4))


def test_a_saved_model_has_its_own_constants_and_a_device_must_have_the_servers(broker, tmp_path):
    rows = RNG.normal(size=(200, 4))
    result = trained(ff.read_table(rows, rows[:, :3].argmax(axis=1)), projecting(), 2, out=tmp_path / "run")
    assert np.array_equal(
        ff.load(tmp_path / "run", model=ff.TorchModel(projecting())).probabilities(rows),
        result.model.probabilities(rows),
    )

    model, own = ff.TorchModel(projecting()), (rows, rows[:, :3].argmax(axis=1))
    with pytest.warns(ff.RunWarning, match="Device 'a' stopped"):
        server = started(ff.serve, ff.RemoteLearning(model=model), ff.FedAvg(), 1, broker=broker.address, clients=1)
        with pytest.raises(ff.InputError, match="other frozen weights"):
            ff.join(own, name="a", broker=broker.address, model=ff.TorchModel(projecting()))
        ff.join(own, name="a", broker=broker.address, model=model)
        server.result(PATIENCE)


def test_a_buffer_that_only_looked_constant_stops_the_run():
    module = Wrapped(
        lambda self, x: self.layer(x + (self.seen.add_(1) if len(x) > 2 else 0)),
        layer=nn.Linear(4, 3),
        seen=torch.zeros(1),
    )
    with pytest.raises(ff.InputError, match="buffer 'seen'"):
        trained(blobs(), module)


def test_the_last_layer_is_the_one_that_is_used_last():
    module = Wrapped(lambda self, x: self.head(self.body(x)), head=nn.Linear(6, 3), body=nn.Linear(4, 6))
    network, data = ff.TorchModel(module).build(blobs().schema), blobs()
    w, arguments = network.initial(0), (data.features[:5], data.labels[:5])
    values, total = network.values_and_sum(w, np.ones_like(w), *arguments, last_layer=True)
    assert (
        np.count_nonzero(total[:21]) == 21
        and not total[21:].any()
        and values.sum() == pytest.approx(total.sum(), abs=1e-4)
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_trains_and_complex_parameters_are_refused():
    scripted = torch.jit.script(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)))
    assert trained(blobs(), scripted, 3).summary["accuracy"] > 0.8
    with pytest.raises(ff.InputError, match="is complex"):
        trained(blobs(), Wrapped(lambda self, x: self.layer(x + 0j).real, layer=nn.Linear(4, 3, dtype=torch.cfloat)))


@pytest.mark.slow
def test_a_peft_adapter_on_half_precision_weights_trains_and_only_it_travels():
    import peft

    base = nn.Sequential(nn.Linear(4, 50), nn.ReLU(), nn.Linear(50, 3)).half()
    result = trained(blobs(), peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["0", "2"])), 10, 0.02)
    assert result.x.size == 2 * (54 + 53) and result.summary["accuracy"] > 0.8


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_the_raw_module_gives_what_predict_gives(task):
    rows = RNG.normal([1.7e9, 0, 5, 300], [10, 0, 1, 50], (200, 4))
    labels, rows[::7, 2] = (rows[:, 3] > 300) + 0 if task == "classify" else rows[:, 3] / 2, np.nan
    model = trained(ff.read_table(rows, labels), nn.Linear(4, 2 if task == "classify" else 1), 3, 0.05).model
    outputs = model.module(raw=True)(torch.tensor(rows)).detach().numpy()
    if task == "classify":
        assert softmax(outputs, axis=1) == pytest.approx(model.probabilities(rows), abs=1e-6)
    else:
        assert outputs[:, 0] == pytest.approx(model.predict(rows), abs=1e-4)
    with pytest.warns(ff.RunWarning, match="standardised inputs"):
        model.module()


def test_a_raw_module_blanks_the_codes_for_missing():
    rows = {"chol": [0.0, 180, 220, 260] * 10, "y": ["a", "b"] * 20}
    data = ff.read_table(rows, "y", missing={"chol": 0}, test=0)
    model = ff.run(ff.Learning(data, ff.TorchModel(nn.Linear(2, 2))), ff.FedAvg(step_size=0.1), 3).model
    raw = model.module(raw=True)(torch.tensor(rows["chol"])[:, None]).softmax(1)
    assert raw.detach().numpy() == pytest.approx(model.probabilities(rows), abs=1e-6)
