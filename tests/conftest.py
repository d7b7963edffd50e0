import gc
import os
import signal

# The workers already fill the cores, so the libraries' idle threads would only take time from them.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Debian keeps Mosquitto there, and not on a user's path.
os.environ["PATH"] += f"{os.pathsep}/usr/sbin"

import pytest
from fleets import Command, InMemory, Mosquitto, write_sites

import frugalfed as ff
from frugalfed.runtime.backends import local

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# For the same reason, a run has one thread unless its test asks for more.
local.usable_cores = lambda: 1
# No test cuts the power, so none need wait for the disk.
os.fsync = lambda descriptor: None


def pytest_collection_modifyitems(items):
    for item in items:
        if {"command", "tiny"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Ray's test is by far the longest, and must not be left for the end.
    items.sort(key=lambda item: "test_ray_" not in item.name)
    # Otherwise each collection of garbage would look through all of PyTorch.
    gc.freeze()


@pytest.fixture(scope="session")
def digits():
    return ff.load_dataset("digits")


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    yield broker
    broker.kill()


@pytest.fixture
def broker(tmp_path, request):
    """A transport in memory, unless the test starts processes or asks for `mosquitto` too."""
    if {"command", "mosquitto"} & set(request.fixturenames):
        return request.getfixturevalue("mosquitto")
    return InMemory(tmp_path)


@pytest.fixture
def sites(tmp_path):
    return write_sites(tmp_path / "sites")


@pytest.fixture
def command(tmp_path, mosquitto):
    """Starts a command against the test's broker, and ends whatever is left of it."""
    commands = []

    def start(*arguments, **options):
        reach = () if arguments[0] == "resume" else ("--broker", mosquitto.address)
        commands.append(Command(tmp_path, *arguments, *reach, **options))
        return commands[-1]

    yield start
    for started in commands:
        started.kill()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from texts import saved_model

    return saved_model(tmp_path_factory.mktemp("tiny"))
