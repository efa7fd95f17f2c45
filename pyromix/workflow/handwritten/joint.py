"""The model's log joint, as a function of a batch of parameters."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.workflow.handwritten.sites import Space, support_of, transform_onto
from pyromix.workflow.handwritten.survey import Survey
from pyromix.workflow.handwritten.tracing import Call, Refusal, Values


class Terms(NamedTuple):
    """The log joint, split by what depends on the latents."""

    table: Tensor  # [runs, states, rows]
    rest: Tensor  # [runs]: the priors, and observations that no latent affects

    def log_posterior(self) -> Tensor:
        """`[runs]`, with the latents summed out; −inf where the model broke down."""
        total = self.table.logsumexp(1).sum(1) + self.rest
        return total.where(total.isfinite(), -math.inf)

    def responsibilities(self) -> Tensor:
        """`[runs, states, rows]`: the E step."""
        return self.table.detach().softmax(1)


class Joint:
    """Scores many runs in one call of the model, by `vmap`, if the model allows it."""

    def __init__(self, call: Call, survey: Survey) -> None:
        self.survey, self.space = survey, Space(survey.globals)
        self.states = math.prod(survey.state_shape)
        jitter = self.space.spread * torch.randn_like(self.space.centre) / 10
        trial = self.space.unpack((self.space.centre + jitter)[None])
        values = {name: value[0] for name, value in trial.items()}
        try:
            self._adopt(call.widened(every_operation=False), values)
        except RuntimeError:
            self._adopt(call.widened(every_operation=True), values)
        self._check_supports(values)
        self._check_enumeration(values)
        try:
            torch.vmap(self._score)(trial)
            self.vectorised = True
        except (RuntimeError, ValueError):  # it branches on a value, say
            self.vectorised = False

    def __call__(self, theta: Tensor) -> Terms:
        """The terms at `theta [runs, size]`."""
        return self.at(self.space.unpack(theta))

    def at(self, values: Values) -> Terms:
        """The terms at `values [runs, ...]`."""
        runs = len(next(iter(values.values())))
        if self.vectorised and runs > 1:
            try:
                return Terms(*torch.vmap(self._score)(values))
            except torch.linalg.LinAlgError:
                pass  # one run's singular matrix must not stop the others
        each = [self._score_or_nan({k: v[run] for k, v in values.items()}) for run in range(runs)]
        return Terms(*map(torch.stack, zip(*each, strict=True)))

    def _adopt(self, call: Call, values: Values) -> None:
        """Use this form of the call, which fails here if it mixes dtypes."""
        self.call = call
        self.latents = {
            name: states.double() if states.is_floating_point() else states
            for name, states in self.survey.latents.items()
        }
        call.log_probs(values | self._in_states(self._random_states()))

    def _score(self, values: Values) -> tuple[Tensor, Tensor]:
        row_shape = self.survey.row_shape
        table = self.space.centre.new_zeros(self.survey.state_shape + row_shape)
        rest = self.space.centre.new_zeros(())
        within_row = [dim for dim in range(-len(row_shape), 0) if row_shape[dim] == 1]
        # Like Pyro, leave the latents unmasked: a masked row's states then sum to probability 1.
        for term in self.call.log_probs(values | self.latents, self.latents).values():
            if term.ndim <= len(row_shape):
                rest = rest + term.sum()
            else:
                table = table + (term.sum(within_row, keepdim=True) if within_row else term)
        return table.reshape(self.states, self.survey.rows), rest

    def _score_or_nan(self, values: Values) -> tuple[Tensor, Tensor]:
        try:
            return self._score(values)
        except torch.linalg.LinAlgError:
            nan = math.nan * torch.stack([value.sum() for value in values.values()]).sum()
            return nan.expand(self.states, self.survey.rows), nan

    def _random_states(self) -> Tensor:
        return torch.randint(self.states, (self.survey.rows,)).to(self.space.centre.device)

    def _in_states(self, states: Tensor) -> Values:
        """The latents' values, shaped as in an ordinary run, for `states [rows]`."""
        indices = torch.unravel_index(states, self.survey.state_shape)
        return {
            name: values.flatten()[index].reshape(self.survey.trace[name]["value"].shape)
            for (name, values), index in zip(self.latents.items(), indices, strict=True)
        }

    def _check_supports(self, values: Values) -> None:
        values = values | self._in_states(self._random_states())
        trace = self.call.trace(lambda site: values[site["name"]])
        for site in self.survey.globals:
            moved = transform_onto(support_of(trace[site.name]["fn"]), site.name)
            point = site.centre.double()
            if not torch.allclose(moved(point), site.transform(point), rtol=1e-5, atol=0):
                raise Refusal(site.name, "its support depends on another site.")

    def _check_enumeration(self, values: Values) -> None:
        """A model that broadcasts wrongly, or lets one row see another's latent, can run without
        an error. So compare each site's enumerated terms with those of an ordinary run."""
        survey, states = self.survey, self._random_states()
        advice = "Keep rows independent, and index with Vindex or with dimensions from the right."
        try:
            enumerated = self.call.log_probs(values | self.latents)
        except (RuntimeError, IndexError, ValueError) as error:
            reason = f"the model fails when it is enumerated ({error}). {advice}"
            raise Refusal(", ".join(self.latents), reason) from error
        chosen = states == torch.arange(self.states, device=states.device)[:, None]
        chosen = chosen.reshape(survey.state_shape + survey.row_shape)
        for name, plain in self.call.log_probs(values | self._in_states(states)).items():
            term = enumerated[name]
            if term.ndim > len(survey.row_shape):
                if not survey.is_per_row(name):
                    raise Refusal(name, "it has a dimension that no plate or to_event declares.")
                if (torch.as_tensor(survey.trace[name]["scale"]) != 1).any():
                    raise Refusal(name, "it is scaled, by poutine.scale or a subsampled plate.")
                fits = term.ndim <= chosen.ndim and all(
                    size in (1, states) or states == 1
                    for size, states in zip(term.shape[::-1], chosen.shape[::-1], strict=False)
                )
                term = term.where(chosen, 0) if fits else term * math.nan
            if not torch.isclose(term.sum(), plain.sum(), rtol=1e-6):
                raise Refusal(name, f"enumeration changes its density, or it is NaN. {advice}")
