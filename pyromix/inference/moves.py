"""Moves out of a local optimum: free one component, and give it some of another's rows."""

import enum

import torch
from torch import Tensor

from pyromix import kernels
from pyromix.data.medians import sorted_lines
from pyromix.data.rows import blocks
from pyromix.inference.degeneracy import fewest_rows
from pyromix.inference.objective import Objective
from pyromix.inference.starts import draw_rows, squared_distances, uniform, whitened
from pyromix.priors.base import Params
from pyromix.priors.pilot import principal_scores

WEIGHTLESS = 1e-9
REMOVALS = 12


class Kind(enum.IntEnum):
    """Which rows the freed component takes."""

    SPLIT = 0  # the donor's, on one side of its principal axis
    CUT = 1  # the donor's, on one side of a random plane
    CORE = 2  # the donor's, nearest its centre
    PLANT = 3  # anyone's, nearest a random row


MIX = Kind.SPLIT, Kind.PLANT, Kind.CUT, Kind.CORE, Kind.SPLIT, Kind.PLANT


class Moves:
    """New starts, `[count, size]`, near one fit `theta [size]` whose rows are at `points`."""

    def __init__(
        self, objective: Objective, theta: Tensor, points: Tensor, random: torch.Generator
    ) -> None:
        self.objective, self.random, rows = objective, random, objective.in_memory
        single = objective.unpack(theta[None])
        self.params = {name: value[0] for name, value in single.items()}
        mixing, terms = single["weights"], objective.model.terms(single)
        self.k, self.weights = mixing.numel(), rows.counts()

        # A component drawn for each row, and what its rows would lose without each component.
        owners, stranded = [], torch.zeros_like(mixing[0])
        for span in blocks(len(rows), self.k, 2**21):
            resp = kernels.score_rows(rows.take(span), mixing, terms, "responsibilities").double()
            owners.append(draw_rows(resp, 1, random)[:, 0])
            stranded -= self.weights[span] @ torch.log1p(-resp.clamp(max=1 - 1e-6))
        self.owner = torch.cat(owners)
        self.sizes = self.owner.bincount(self.weights, self.k)
        self.loss = self._losses(theta, stranded)

        self.log_prob = (
            kernels.score_rows(rows, mixing, terms, "log_prob").double().clamp(min=-1e30)
        )
        typical = self.owner.bincount(self.weights * self.log_prob, self.k) / self.sizes
        self.looseness = (self.sizes.log() - typical).nan_to_num(-torch.inf)
        # Measured by the spread within components, one that covers two clusters is long.
        sums = points.new_zeros(self.k, points.shape[1])
        sums.index_add_(0, self.owner, self.weights[:, None].float() * points)
        self.points = whitened(
            points, points - (sums / self.sizes[:, None].float())[self.owner], self.weights
        )

    def drawn(self, count: int, spare: int | None = None) -> Tensor:
        """Moves of every kind. They tend to free a component that others could stand in for, or
        else the `spare` one, and to take from one that is large and fits loosely."""
        freed = draw_rows(1 / _rank(-self.loss), count, self.random)
        if spare is not None:
            freed.fill_(spare)
        odds = (1 / _rank(self.looseness) * (self.sizes > 0)).repeat(count, 1)
        donor = draw_rows(odds.scatter_(1, freed[:, None], 0), 1, self.random)[:, 0]
        return self._made(freed, donor, freed.new_tensor(MIX).repeat(count)[:count])

    def likeliest(self) -> Tensor:
        """The three most promising splits."""
        freed = self.loss.argsort()[[0, 0, 1]]
        merits = self.looseness.repeat(3, 1).scatter_(1, freed[:, None], -torch.inf)
        donor = merits.argsort(1, descending=True)[[0, 1, 2], [0, min(1, self.k - 2), 0]]
        return self._made(freed, donor, torch.full_like(freed, Kind.SPLIT))

    def splits(self, count: int) -> Tensor:
        """The component that matters least splits each of the `count` loosest others."""
        freed = self.loss.argmin()
        donor = self.looseness.index_fill(0, freed, -torch.inf).argsort(descending=True)
        donor = donor[: min(count, self.k - 1)]
        return self._made(freed.expand_as(donor), donor, torch.full_like(donor, Kind.SPLIT))

    def removals(self, count: int) -> Tensor:
        """At most `count` fits, each without one of the components in use that matter least."""
        used = self.sizes > 0
        order = self.loss.masked_fill(~used, torch.inf).argsort()
        return self._without(order[: min(count, int(used.sum()))])

    def _without(self, freed: Tensor) -> Tensor:
        same = torch.arange(self.k, device=freed.device).expand(len(freed), -1)
        theta = pick_components(self.objective, self.params, same)
        weights = self.objective.unpack(theta)["weights"].scatter_(1, freed[:, None], 0)
        weights /= weights.sum(1, keepdim=True)
        return theta

    def _losses(self, theta: Tensor, stranded: Tensor) -> Tensor:
        """`[k]`: what removing each component costs, once the others have adapted.

        Half of a large cluster strands many rows, and yet the other half takes them over at no
        cost. So the components that strand least, in all or for each row, are removed in earnest.
        """
        ranks = torch.minimum(_rank(-stranded), _rank(-stranded / (self.sizes + 1)))
        tried = ranks.argsort()[:REMOVALS]
        whole = theta[None, : self.objective.model.size]
        adapted = self.objective.step(torch.cat([whole, self._without(tried)])).following
        values = self.objective.step(adapted).value.nan_to_num(-torch.inf)
        losses = (values[0] - values[1:]).nan_to_num().clamp(max=stranded.sum())
        return (stranded + losses.max()).index_put((tried,), losses)

    def _made(self, freed: Tensor, donor: Tensor, kind: Tensor) -> Tensor:
        """Only the rows that change hands are labelled, so the rest of the fit is kept."""
        freed, donor, kind = freed[:, None], donor[:, None], kind[:, None]
        given = (self.owner == donor) & (kind != Kind.PLANT)
        taken = self._taken(given | (kind == Kind.PLANT), donor, kind)
        labels = torch.where(taken, freed, torch.where(given, donor, -1))
        sources = torch.arange(self.k, device=freed.device).repeat(len(freed), 1)
        theta = pick_components(self.objective, self.params, sources.scatter_(1, freed, donor))
        self.objective.unpack(theta)["weights"].scatter_(1, freed, WEIGHTLESS)
        return self.objective.step(theta, labels).following

    def _taken(self, offered: Tensor, donor: Tensor, kind: Tensor) -> Tensor:
        """`[count, n]`: which of the `offered` rows each freed component takes."""
        points, members, planted = self.points, (offered * self.weights).float(), kind == Kind.PLANT
        side = principal_scores(points, members, passes=6)
        if (kind == Kind.SPLIT).all():
            return offered & (side > 0)
        surprise = (self.log_prob.median() - self.log_prob).clamp(0, 100) + 0.5
        anchor = points[
            draw_rows(members * torch.where(planted, surprise, 1), 1, self.random)[:, 0]
        ]
        centre = members @ points / members.sum(1, keepdim=True)
        cut = (anchor - centre) @ points.T - ((anchor - centre) * centre).sum(1, keepdim=True)
        side = torch.where(kind == Kind.SPLIT, side, cut)

        luck, fewest = uniform(kind.shape, kind.device, self.random), fewest_rows(self.objective)
        few = 1.2 * fewest * (self.sizes.mean() / 3 / fewest).clamp(min=1) ** luck
        wanted = torch.where(planted, few, self.sizes[donor] * (0.2 + 0.7 * luck))
        distance = squared_distances(torch.where(planted, anchor, centre), points)
        ordered, order = sorted_lines(distance)
        last = torch.searchsorted(members.gather(1, order).cumsum(1), wanted.float())
        near = distance <= ordered.gather(1, last.clamp(max=len(points) - 1))
        return offered & torch.where(kind <= Kind.CUT, side > 0, near)


def pick_components(objective: Objective, params: Params, picks: Tensor) -> Tensor:
    """Runs that are made of the components `picks [runs, k]` of one fit's stacked `params`."""
    picked = {
        name: params[name][picks] if slot.k else params[name].expand(len(picks), *slot.stacked)
        for name, slot in objective.model.slots.items()
    }
    return objective.pack(picked)


def _rank(merit: Tensor) -> Tensor:
    """2 for the highest, then 3 and so on: odds by rank favour the top but rule nothing out."""
    return merit.argsort(descending=True).argsort() + 2.0
