import numpy as np
import pyro
import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    pyro.clear_param_store()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
