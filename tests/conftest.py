import pytest

import frugalfed as ff


@pytest.fixture(scope="session")
def digits():
    return ff.load_dataset("digits")
