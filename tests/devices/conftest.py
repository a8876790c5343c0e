import gpus
import pytest


@pytest.fixture(autouse=True)
def _gpus():
    with gpus.present():
        yield
