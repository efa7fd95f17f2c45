"""Running a user's model: at values of our choice, in float64, and leaving no mark."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import pyro
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

Site = dict[str, Any]  # Pyro's record of one statement
Values = dict[str, Tensor]  # by site name


@dataclass(frozen=True)
class Call:
    """A model with its arguments."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    context: Callable[[], Any] = field(default=nullcontext)  # entered to run or score the model

    def trace(self, choose: Callable[[Site], Tensor]) -> dict[str, Site]:
        """The sample sites, where `choose` gives each unobserved one its value."""
        with self.context(), _Recorder(choose) as recorder:
            self.model(*self.args, **self.kwargs)
        return recorder.sites

    def log_probs(self, values: Values, unmasked: Any = ()) -> Values:
        """Each site's log density at `values`, scaled and, but for the `unmasked` sites, masked."""
        sites = self.trace(lambda site: values[site["name"]])
        with self.context():
            return {
                name: scale_and_mask(
                    site["fn"].log_prob(site["value"]),
                    site["scale"],
                    None if name in unmasked else site["mask"],
                )
                for name, site in sites.items()
            }

    def widened(self, every_operation: bool) -> "Call":
        """With float64 arguments. Widening `every_operation` is slower, but it also reaches the
        float32 tensors that the model keeps for itself."""
        args, kwargs = widen((self.args, self.kwargs))
        return Call(self.model, args, kwargs, _Widening if every_operation else nullcontext)


def widen(tree: Any) -> Any:
    """Nested containers, with their floating-point tensors in float64."""
    return tree_map_only(Tensor, lambda x: x.double() if x.is_floating_point() else x, tree)


@contextmanager
def private_generator(seed: int) -> Iterator[None]:
    """Distributions draw only from torch's global generators, so borrow those."""
    devices = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        for device in devices:
            torch.cuda.default_generators[device].manual_seed(seed)
        yield


@contextmanager
def unchecked_float64() -> Iterator[None]:
    """Make the model's constants float64, and let a wild trial score NaN instead of raising."""
    dtype, validate = torch.get_default_dtype(), torch.distributions.Distribution._validate_args
    torch.set_default_dtype(torch.float64)
    try:
        with pyro.validation_enabled(False), torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # from vmap
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.distributions.Distribution.set_default_validate_args(validate)


class Refusal(ValueError):
    """EM cannot fit this model."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)

    def __str__(self) -> str:
        return "EM cannot handle {!r}: {}".format(*self.args)


class _Recorder(Messenger):
    """Sets and records sites, and hides them from any handlers outside."""

    def __init__(self, choose: Callable[[Site], Tensor]) -> None:
        super().__init__()
        self.choose = choose
        self.sites: dict[str, Site] = {}

    def _pyro_param(self, site: Site) -> None:
        raise Refusal(site["name"], "it is a pyro.param. Make it a pyro.sample with a prior.")

    def _pyro_sample(self, site: Site) -> None:
        name, site["stop"] = site["name"], True
        if site_is_subsample(site):
            if site["fn"].subsample_size not in (None, site["fn"].size):
                raise Refusal(name, "the plate is subsampled, and EM needs every row.")
        elif name in self.sites:
            raise Refusal(name, "two sites have this name.")
        elif not site["infer"].get("_deterministic"):
            if not site["is_observed"]:
                site["value"] = self.choose(site)
            self.sites[name] = site


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return widen(func(*widen(args), **widen(kwargs or {})))
