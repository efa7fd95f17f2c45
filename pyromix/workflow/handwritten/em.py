"""`px.EM`."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import pyro
import pyro.distributions as dist
import torch

from pyromix.data.arguments import whole_number
from pyromix.workflow.fitting import ConvergenceWarning
from pyromix.workflow.handwritten.joint import Joint
from pyromix.workflow.handwritten.planning import find_blocks, still_valid
from pyromix.workflow.handwritten.runs import Run, failure, inspect, refuse_identical_states
from pyromix.workflow.handwritten.search import Search
from pyromix.workflow.handwritten.sites import GlobalSite
from pyromix.workflow.handwritten.steps import Block, em_step
from pyromix.workflow.handwritten.survey import survey
from pyromix.workflow.handwritten.tracing import Call, Values, private_generator, unchecked_float64

EFFORT = 20  # evaluations of L-BFGS in one `step`


class EM:
    """Finds the posterior mode of a Pyro model that has discrete latents in a plate of rows.

    The latents are summed out, and every other unobserved site is fitted. As with `AutoDelta`, the
    mode is that of each site's own quantity, with no Jacobian.

    Args:
        model: with or without `config_enumerate`.
        starts: how many starts to search from, and how many changes to the best to try at a time.
        init: values by site. There is then one run, from there; sites left out start at the centre
            of their prior.
        max_iter: the most updates of any one run.
        tol: `run` stops when an update gains less than this, in nats.
        seed: the same call with the same seed gives the same fit.

    Attributes:
        params: the fitted value of each global site, in its own shape and dtype.
        plan: for each unobserved site, the kind of step that it gets.
        history: the log posterior of the winning run, at its start and after each update.
        converged: whether the last update gained less than `tol`.
        responsibilities: `[rows, k]`, the posterior of each row's latent. Nested plates give more
            dimensions in place of `rows`, and several latents more in place of `k`.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        starts: int = 24,
        init: Mapping[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-6,
        seed: int = 0,
    ) -> None:
        if not callable(model):
            raise TypeError(f"model must be a Pyro model, not a {type(model).__name__}.")
        if not tol > 0:
            raise ValueError(f"tol must be positive, not {tol}.")
        self.model, self.init, self.tol, self.seed = model, init, tol, seed
        self.starts = whole_number(starts, "starts", 1)
        self.max_iter = whole_number(max_iter, "max_iter", 1)
        self.params: Values = {}
        self.plan: dict[str, str] = {}
        self.history: list[float] = []
        self.converged = False
        self.responsibilities = torch.empty(0)
        self._sites: list[GlobalSite] = []
        self._blocks: list[Block] = []
        self._theta = torch.empty(0)  # `params` would lose the digits that float32 lacks

    @property
    def log_posterior(self) -> float:
        """The log joint density at `params`, with the latents summed out."""
        self._require_fit()
        return self.history[-1]

    def run(self, *args: Any, **kwargs: Any) -> Self:
        """Fit from scratch, passing the arguments to the model. Returns this object."""
        with self._bound(args, kwargs) as joint:
            search, runs = self._begin(joint)
            run = search.best(runs, self.tol)
            if self.init is None:
                run = search.improve(run, self.tol)
            self._keep(joint, still_valid(joint, search.blocks, run.theta), run)
        if not self.converged:
            message = f"EM had not converged after {self.max_iter} updates. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def step(self, *args: Any, **kwargs: Any) -> float:
        """Make one EM update, and return the log posterior after it.

        The first goes on from `init`, or else from the most promising start.
        """
        with self._bound(args, kwargs) as joint:
            if not self.history:
                search, runs = self._begin(joint)
                self._keep(joint, search.blocks, Run(runs[0].theta, runs[0].history[-1:]))
            shapes = [(site.name, site.centre.shape) for site in joint.survey.globals]
            if shapes != [(site.name, site.centre.shape) for site in self._sites]:
                raise ValueError("These arguments give the model other sites. Use run.")
            blocks = still_valid(joint, self._blocks, self._theta)
            theta = em_step(joint, blocks, self._theta[None], EFFORT, self.tol / 100)
            (run,) = inspect(joint, theta)
            if run.value == -math.inf:
                raise failure(joint, [run])
            run.converged = abs(run.value - self.log_posterior) < self.tol
            run.history = self.history + run.history
            self._keep(joint, blocks, run)
        return self.log_posterior

    def guide(self, *args: Any, **kwargs: Any) -> Values:
        """A Pyro guide that puts each global site at its fitted value, and returns the values."""
        self._require_fit()
        frames = {frame.name: frame for site in self._sites for frame in site.plates}
        plates = {name: pyro.plate(name, f.size, dim=f.dim) for name, f in frames.items()}
        values = {}
        for site in self._sites:
            with ExitStack() as stack:
                for frame in site.plates:
                    stack.enter_context(plates[frame.name])
                point = dist.Delta(self.params[site.name], event_dim=site.event_dim)
                values[site.name] = pyro.sample(site.name, point)
        return values

    def __repr__(self) -> str:
        if not self.history:
            return "EM, not yet run"
        state = "converged" if self.converged else "not converged"
        width = max(map(len, self.plan))
        lines = [f"  {name:{width}}  {kind}" for name, kind in self.plan.items()]
        return "\n".join([f"EM, {state}, log posterior {self.log_posterior:.3f}", *lines])

    @contextmanager
    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Joint]:
        if torch.is_inference_mode_enabled():
            raise ValueError("EM needs gradients. Call it outside torch.inference_mode.")
        call = Call(self.model, args, kwargs)
        with private_generator(self.seed):
            with torch.no_grad():
                found = survey(call)
            with unchecked_float64():
                yield Joint(call, found)

    def _begin(self, joint: Joint) -> tuple[Search, list[Run]]:
        """Plan the steps, and make the runs that are to be finished, best first."""
        blocks = find_blocks(joint)
        search = Search(joint, blocks, self.starts, self.max_iter)
        if self.init is None:
            return search, search.fresh()
        theta = joint.space.pack(self.init)
        refuse_identical_states(joint, theta)
        return search, inspect(joint, theta)

    def _keep(self, joint: Joint, blocks: list[Block], run: Run) -> None:
        self._sites, self._blocks, self._theta = joint.survey.globals, blocks, run.theta
        self.history, self.converged = run.history, run.converged
        values = joint.space.unpack(run.theta[None])
        self.params = {site.name: site.narrowed(values[site.name][0]) for site in self._sites}
        self.plan = dict.fromkeys(joint.latents, "summed out") | dict.fromkeys(values, "L-BFGS")
        for block in blocks:
            self.plan |= dict.fromkeys(block.names, f"closed form ({block.rule.name})")
        rows = [size for size in joint.survey.row_shape if size > 1] or [1]
        table = joint(run.theta[None]).responsibilities()[0].T.to(self._sites[0].centre.dtype)
        self.responsibilities = table.reshape(*rows, *joint.survey.state_shape)

    def _require_fit(self) -> None:
        if not self.history:
            raise ValueError("Nothing is fitted yet. Call run or step first.")
