import pytest
from fleets import Command, Mosquitto, write_sites

import frugalfed as ff


@pytest.fixture(scope="session")
def digits():
    return ff.load_dataset("digits")


@pytest.fixture
def broker(tmp_path):
    broker = Mosquitto(tmp_path)
    yield broker
    broker.kill()


@pytest.fixture
def sites(tmp_path):
    return write_sites(tmp_path / "sites")


@pytest.fixture
def command(tmp_path, broker):
    """Starts a command against the test's broker, and ends whatever is left of it."""
    commands = []

    def start(*arguments, **options):
        reach = () if arguments[0] == "resume" else ("--broker", broker.address)
        commands.append(Command(tmp_path, *arguments, *reach, **options))
        return commands[-1]

    yield start
    for own in commands:
        own.kill()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from texts import saved_model

    return saved_model(tmp_path_factory.mktemp("tiny"))
