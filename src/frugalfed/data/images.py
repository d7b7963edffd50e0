"""Find, verify and read the files of MNIST, Fashion-MNIST and CIFAR-10."""

import gzip
import hashlib
import os
import sys
import tarfile
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import log
from frugalfed.core.paths import cache_folder
from frugalfed.core.types import Array

# A download that fails is tried so many more times.
_RETRIES = 2


@dataclass(frozen=True)
class ImageSet:
    """A public set of images: where its files are, their checksums, and what they hold."""

    # A folder of gzipped files, or one archive.
    url: str
    algorithm: str
    # Of the unpacked bytes, because Debian's gzip headers differ from the originals'.
    checksums: dict[str, str]
    shape: tuple[int, int, int]
    classes: str
    system_folder: str | None = None


def _idx_files(*checksums: str) -> dict[str, str]:
    names = (f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
    return dict(zip(names, checksums, strict=True))


IMAGE_SETS = {
    "mnist": ImageSet(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "md5",
        _idx_files(
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
        (1, 28, 28),
        "0 1 2 3 4 5 6 7 8 9",
    ),
    "fashion-mnist": ImageSet(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "md5",
        _idx_files(
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
        (1, 28, 28),
        "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot",
        "/usr/share/datasets/fashion-mnist",
    ),
    "cifar10": ImageSet(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "sha1",
        {
            "data_batch_1.bin": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
            "data_batch_2.bin": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
            "data_batch_3.bin": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
            "data_batch_4.bin": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
            "data_batch_5.bin": "26e2849e66a845b7f1e4614ae70f4889ae604628",
            "test_batch.bin": "67eb016db431130d61cd03c7ad570b013799c88c",
        },
        (3, 32, 32),
        "airplane automobile bird cat deer dog frog horse ship truck",
    ),
}


def read_images(name: str, data_dir: Path | None) -> tuple[Array, Array, Array, Array]:
    """The training pixels and labels, and then the test pixels and labels. Each row of bytes is one image."""
    source = IMAGE_SETS[name]
    paths = _locate(name, source, data_dir)
    contents = [np.frombuffer(_verified(path, source, file), np.uint8) for file, path in paths.items()]
    pixels = int(np.prod(source.shape))
    if name == "cifar10":
        train = np.concatenate(contents[:-1]).reshape(-1, pixels + 1)
        test = contents[-1].reshape(-1, pixels + 1)
        return train[:, 1:], train[:, 0], test[:, 1:], test[:, 0]
    # IDX headers: a magic number and a length for each axis, four bytes each.
    train, labels, test, test_labels = contents
    return train[16:].reshape(-1, pixels), labels[8:], test[16:].reshape(-1, pixels), test_labels[8:]


def _files_in(folder: Path, source: ImageSet) -> dict[str, Path]:
    places = (folder, folder / "cifar-10-batches-bin")
    return {
        file: path
        for file in source.checksums
        for path in (place / (file + ending) for place in places for ending in (".gz", ""))
        if path.is_file()
    }


def _locate(name: str, source: ImageSet, data_dir: Path | None) -> dict[str, Path]:
    cached = cache_folder() / "data" / name
    shared = os.environ.get("FRUGALFED_DATA")
    usual = [Path(shared, name) if shared else None, source.system_folder, cached]
    folders = [data_dir, data_dir / name] if data_dir else usual
    for folder in filter(None, folders):
        paths = _files_in(Path(folder), source)
        if len(paths) == len(source.checksums):
            return paths
    wanted = ", ".join(source.checksums)
    if data_dir:
        raise InputError(f"{data_dir} does not hold all of {name}'s files: {wanted} (gzipped or not).")
    try:
        _fetch(source, cached)
    except (OSError, tarfile.TarError, EOFError) as error:
        raise InputError(
            f"Could not download {name} from {source.url} ({error}). Put {wanted} (gzipped or not) "
            f"in {cached}, or name their folder with --data-dir (data_dir= in Python)."
        ) from error
    return _files_in(cached, source)


def _fetch(source: ImageSet, folder: Path) -> None:
    import pooch

    log.info("Downloading %s", source.url)
    folder.mkdir(parents=True, exist_ok=True)
    archive = not source.url.endswith("/")
    if archive:
        files = ["archive"]
    else:
        files = [f"{file}.gz" for file in source.checksums if file not in _files_in(folder, source)]
    # The checksums are of unpacked bytes, so nothing leaves the scratch folder until we have verified it.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        remote = pooch.create(
            scratch, source.url, registry=dict.fromkeys(files), urls={"archive": source.url}, retry_if_failed=_RETRIES
        )
        downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=20)
        for name in files:
            remote.fetch(name, pooch.Untar(extract_dir=".") if archive else None, downloader)
            for file, path in _files_in(Path(scratch), source).items():
                _verified(path, source, file, f"The download of {file} from {source.url}")
                path.replace(folder / path.name)
    if len(_files_in(folder, source)) < len(source.checksums):
        raise OSError("the archive lacks some of the files")


def _verified(path: Path, source: ImageSet, file: str, called: str | None = None) -> bytes:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        content = b""
    if hashlib.new(source.algorithm, content, usedforsecurity=False).hexdigest() != source.checksums[file]:
        raise InputError(f"{called or path} does not match its published checksum. Fetch the file again.")
    return content
