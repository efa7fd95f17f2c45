"""Seeded draws that leave torch's global generator, which all threads share, untouched."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_RANDOM_FUNCTIONS = """
    rand rand_like randint randint_like randn randn_like randperm
    bernoulli binomial multinomial normal poisson _sample_dirichlet _standard_gamma
    bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_
"""
RANDOM_FUNCTIONS = frozenset(_RANDOM_FUNCTIONS.split())


class PrivateGenerator(TorchFunctionMode):
    """A context in which this thread's random torch calls use their own generator.

    Torch's distributions take no `generator`, so it is added to the calls that they make.
    Entering the context again continues the same stream.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in RANDOM_FUNCTIONS and kwargs.get("generator") is None:
            devices = (each.device for each in args if isinstance(each, Tensor))
            device = torch.device(kwargs.get("device") or next(devices, torch.get_default_device()))
            if device not in self.generators:
                self.generators[device] = torch.Generator(device).manual_seed(self.seed)
            kwargs = kwargs | {"generator": self.generators[device]}
        return func(*args, **kwargs)
