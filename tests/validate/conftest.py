import pytest

from tests.support.validation import Rocmlir


@pytest.fixture
def rocmlir(world):
    return Rocmlir(world)
