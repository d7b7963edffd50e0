import functools
import gzip
import hashlib
import http.server
import tarfile
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import cli_json, present, shared

import frugalfed as ff
from frugalfed.data.images import IMAGE_SETS
from frugalfed.data.partitions import partition_rows


@pytest.mark.parametrize(
    ("labels", "clients", "partition"),
    [
        (np.arange(1000) % 10, 100, "dirichlet:0.01"),
        (np.arange(1000) % 10, 1000, "dirichlet:1e-9"),
        (np.arange(100) < 90, 2, "dirichlet:0.5"),
        (np.arange(100) < 90, 2, "labels:1"),
        (np.arange(103) % 10, 7, "iid"),
    ],
)
def test_every_row_is_placed_once_and_nobody_is_empty(labels, clients, partition):
    rows = partition_rows(labels, clients, partition, 0)
    assert sorted(np.concatenate(rows)) == list(range(len(labels)))
    assert len(rows) == clients and min(map(len, rows)) > 0


def test_partitions_skew_as_they_say():
    labels = np.arange(5000) % 10

    def kinds(partition):
        return [len(set(labels[rows])) for rows in partition_rows(labels, 20, partition, 0)]

    assert set(kinds("labels:3")) == {3}
    assert np.mean(kinds("dirichlet:0.02")) < 3 and set(kinds("dirichlet:100")) == set(kinds("iid")) == {10}


def test_digits_are_scaled_from_training_rows_and_predict_from_raw_pixels(digits):
    from sklearn.datasets import load_digits

    training = digits.features[np.concatenate(digits.rows)]
    assert np.abs(training.mean(axis=0)).max() < 1e-4 and training.var(axis=0).mean() == pytest.approx(1, abs=1e-3)
    assert len(training) + len(digits.test_labels) == 1797
    pixels, labels = load_digits(return_X_y=True)
    assert np.mean(ff.run(ff.Learning(digits), ff.FedAvg(), 30).model.predict(pixels) == labels) > 0.93


def test_synthetic_features_have_the_stated_variances():
    data = ff.load_dataset("synthetic", clients=1, rows=20_000)
    np.testing.assert_allclose(data.features.var(axis=0), np.arange(1, 61) ** -1.2, rtol=0.06)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_fedrzo_reaches_ninety_percent_on_mnist(seed):
    options = f"--model relu:4 --method fedrzo --clients 5 --local-steps 20 --batch-size 8 --rounds 2000 --seed {seed}"
    assert cli_json("train", "mnist", "--data-dir", shared("mnist"), *options.split())["accuracy"] >= 0.9


def test_debians_fashion_mnist_is_found(monkeypatch):
    present(Path(IMAGE_SETS["fashion-mnist"].system_folder), "Install Debian's dataset-fashion-mnist")
    monkeypatch.setattr("frugalfed.data.images._fetch", None)
    data = ff.load_dataset("fashion-mnist")
    assert (data.train_rows, len(data.test_labels), data.labels[:3].tolist()) == (60_000, 10_000, [9, 0, 0])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder served on loopback, with every named set's address pointed at it."""
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        for name, source in IMAGE_SETS.items():
            url = f"http://127.0.0.1:{running.server_port}/{source.url.rpartition('/')[2]}"
            monkeypatch.setitem(IMAGE_SETS, name, replace(source, url=url))
        monkeypatch.setenv("FRUGALFED_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("FRUGALFED_DATA", raising=False)
        yield served
        running.shutdown()


@pytest.mark.slow
def test_a_download_is_verified_and_cached(server):
    for file in shared("mnist").iterdir():
        (server / file.name).symlink_to(file)
    assert ff.load_dataset("mnist").labels[:3].tolist() == [5, 0, 4]
    for file in server.iterdir():
        file.unlink()
    assert ff.load_dataset("mnist").train_rows == 60_000


def test_a_wrong_download_is_refused_and_not_kept(server, tmp_path):
    (server / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"something else"))
    with pytest.raises(ff.Error, match="does not match its published checksum"):
        ff.load_dataset("mnist")
    assert not list((tmp_path / "cache" / "data" / "mnist").iterdir())


@pytest.mark.slow
def test_without_a_download_it_says_where_to_put_the_files(server):
    with pytest.raises(ff.Error, match=r"Put train-images-idx3-ubyte.* in .*cache.data.mnist.*--data-dir"):
        ff.load_dataset("mnist")


def test_cifar_comes_out_of_its_archive(server, tmp_path, monkeypatch):
    checksums, rng = {}, np.random.default_rng(0)
    with tarfile.open(server / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for label, name in enumerate(IMAGE_SETS["cifar10"].checksums):
            content = np.column_stack([np.full(4, label), rng.integers(256, size=(4, 3072))]).astype(np.uint8).tobytes()
            (tmp_path / name).write_bytes(content)
            archive.add(tmp_path / name, f"cifar-10-batches-bin/{name}")
            checksums[name] = hashlib.sha1(content).hexdigest()
    monkeypatch.setitem(IMAGE_SETS, "cifar10", replace(IMAGE_SETS["cifar10"], checksums=checksums))
    data = ff.load_dataset("cifar10", clients=2)
    assert data.features.shape == (20, 3072)
    assert (data.labels[::4].tolist(), data.test_labels.tolist()) == ([0, 1, 2, 3, 4], [5] * 4)


def test_digits_are_the_same_from_the_file_as_from_scikit_learn(digits, monkeypatch):
    monkeypatch.setattr("frugalfed.data.named.Path.is_file", lambda path: False)
    assert ff.load_dataset("digits").fingerprint() == digits.fingerprint()
