import functools
import gc

import pytest
import scipy.linalg  # noqa: F401 (so that its BLAS is limited too)
import shop
import torch
from threadpoolctl import threadpool_limits

# One thread, as the tests' runs ask for. Another number of threads would round differently.
torch.set_num_threads(1)
threadpool_limits(1, "blas")
gc.set_threshold(200_000)  # as the command line does


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name != "test_pretend_device.py")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return shop.write(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A finished run of a model, by name, shared between tests."""
    return functools.cache(lambda model: shop.train(data, tmp_path_factory.mktemp(model), model))


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: ``status, stdout, stderr``."""
    from recbole_coupledcf.cli.main import main

    def call(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call
