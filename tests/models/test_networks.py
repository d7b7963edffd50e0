import numpy as np
import pytest
import torch
from support import blobs, client_of, sha
from torch import nn

import frugalfed as ff
from frugalfed.config.registry import METHODS, SELECTORS


def small_module(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Linear(6, 3))


class NoForwardMode(nn.Module):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.tanh(x)

        @staticmethod
        def backward(ctx, slope):
            return slope / torch.cosh(ctx.saved_tensors[0]) ** 2

    def forward(self, x):
        return self.Function.apply(x)


def autograd_gradients(module, w, features, labels, l2):
    nn.utils.vector_to_parameters(torch.tensor(w), module.parameters())
    rows = []
    for row, label in zip(torch.tensor(features), torch.tensor(labels).long(), strict=True):
        loss = nn.functional.cross_entropy(module(row[None]), label[None])
        loss = loss + l2 / 2 * sum(part.square().sum() for part in module.parameters())
        rows.append(torch.cat([part.ravel() for part in torch.autograd.grad(loss, list(module.parameters()))]))
    return torch.stack(rows).numpy()


@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize(
    ("make", "activation"),
    [
        (lambda l2: ff.MLP(hidden=[6], l2=l2), nn.ReLU()),
        (lambda l2: ff.MLP(hidden=[6], softplus=2.0, l2=l2), nn.Softplus(2.0)),
        (lambda l2: ff.TorchModel(small_module(nn.Tanh()), l2=l2), nn.Tanh()),
        (lambda l2: ff.TorchModel(small_module(NoForwardMode()), l2=l2), nn.Tanh()),
    ],
)
def test_values_gradients_and_norms_equal_per_sample_autograd(make, activation, l2):
    data, rng = blobs(), np.random.default_rng(1)
    network, features, labels = make(l2).build(data.schema), data.features[:9], data.labels[:9]
    w, direction = rng.normal(0, 0.5, (2, network.size)).astype(np.float32)
    each, weights = autograd_gradients(small_module(activation), w, features, labels, l2), 9 * rng.dirichlet(np.ones(9))

    values, total = network.values_and_sum(w, direction, features, labels)
    np.testing.assert_allclose(values, each @ direction, atol=2e-3)
    np.testing.assert_allclose(total, each.sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(network.gradient(w, features, labels, weights, 0)[1], weights @ each / 9, atol=1e-5)
    np.testing.assert_allclose(network.gradient_norms(w, features, labels), np.linalg.norm(each, axis=1), atol=1e-4)

    each[:, :30] = 0
    values, total = network.values_and_sum(w, direction, features, labels, last_layer=True)
    np.testing.assert_allclose(values, each @ direction, atol=2e-3)
    np.testing.assert_allclose(total, each.sum(axis=0), atol=1e-4)


def test_the_relu_network_has_the_papers_loss():
    data = blobs(classes=4)
    network = ff.ReLUNetwork(neurons=2).build(data.schema)
    w = np.linspace(-1, 1, 10, dtype=np.float32)
    outputs = np.maximum(data.features @ w[:8].reshape(2, 4).T, 0) @ w[8:]
    expected = np.mean((outputs - np.where(data.labels % 2, 1, -1)) ** 2) / 2 + 0.005 * w @ w
    assert network.loss(w, data.features, data.labels, np.ones(len(outputs)), 0, False) == pytest.approx(expected)


@pytest.mark.parametrize("method", [ff.FedAvg(step_size=0.1), ff.FedRZO(step_size=0.01)], ids=["fedavg", "fedrzo"])
class TestTorchModules:
    def test_batch_norm_buffers_keep_shape_and_type_and_are_averaged(self, method):
        data = blobs(rows=60, test=0)
        module = nn.Sequential(nn.BatchNorm1d(4, momentum=1.0), nn.Linear(4, 3))
        result = ff.run(ff.Learning(data, ff.TorchModel(module)), method, rounds=2)
        buffers = result.model.network.buffers
        assert result.x.size == 8 + 15
        assert (buffers["0.num_batches_tracked"].dtype, buffers["0.num_batches_tracked"].shape) == (np.int64, ())
        assert buffers["0.num_batches_tracked"] == 20
        variances = [data.features[rows].var(axis=0, ddof=1) for rows in data.rows]
        np.testing.assert_allclose(buffers["0.running_var"], np.mean(variances, axis=0), rtol=1e-5)
        assert module[0].num_batches_tracked == 0

    def test_frozen_parameters_stay_frozen(self, method, tmp_path):
        module = small_module(nn.ReLU())
        module[0].requires_grad_(False)
        result = ff.run(ff.Learning(blobs(), ff.TorchModel(module)), method, rounds=3, out=tmp_path)
        other = nn.Sequential(nn.Linear(4, 6).requires_grad_(False), nn.ReLU(), nn.Linear(6, 3))
        for trained in (
            result.model.module(raw=False),
            ff.load(tmp_path, model=ff.TorchModel(other)).model.module(raw=False),
        ):
            assert torch.equal(trained[0].weight, module[0].weight)
            assert not torch.equal(trained[2].weight, module[2].weight)

    def test_dropout_gives_the_same_bits_on_any_threads(self, method):
        problem = ff.Learning(blobs(), ff.TorchModel(small_module(nn.BatchNorm1d(6), nn.Dropout())))
        assert sha(ff.run(problem, method, 3, threads=1)) == sha(ff.run(problem, method, 3, threads=2))


def test_dropout_is_the_same_at_both_points_of_a_difference():
    problem = ff.Learning(blobs(), ff.TorchModel(small_module(nn.Dropout())))
    client, x = client_of(problem, batch_size=1000), problem.network.initial(0)
    assert client.value(x, 0) == client.value(x, 0) != client.value(x, 1)


@pytest.mark.parametrize(
    "name", [name for name in (*METHODS, *SELECTORS) if name not in ("search", "bayes", "fednewton")]
)
@pytest.mark.slow
def test_a_module_runs_under_every_method_and_selector(name):
    kind = ff.WorstClass if name == "fedrzo-bilevel" else ff.Learning
    stream = ff.Stream(slots=4, period=10, selector=SELECTORS.get(name))
    problem = kind(blobs(), ff.TorchModel(small_module(nn.BatchNorm1d(6), nn.ReLU())), stream=stream)
    history = ff.run(problem, METHODS.get(name, ff.FedAvg()), rounds=12).history
    assert history[-1]["loss"] < history[0]["loss"]


def test_a_module_that_does_not_fit_is_refused():
    with pytest.raises(ff.Error, match=r"shape \(2, 3\) is needed"):
        ff.Learning(blobs(), ff.TorchModel(nn.Linear(4, 7)))
    with pytest.raises(ff.Error, match="cannot take a batch"):
        ff.Learning(blobs(), ff.TorchModel(nn.Linear(5, 3)))


def test_lenet_has_the_papers_layers():
    images = np.random.default_rng(0).normal(size=(40, 28, 28))
    network = ff.LeNet().build(ff.read_table((images, np.arange(40) % 10), test=0).schema)
    assert network.size == (25 + 1) * 6 + (150 + 1) * 16 + (256 + 1) * 84 + (84 + 1) * 10
    assert not np.array_equal(network.initial(0), network.initial(1))
