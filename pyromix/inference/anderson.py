"""Anderson acceleration of EM's slow last phase (Anderson 1965; type I of Fang and Saad 2009).

Near an optimum the EM update is almost linear. The last few updates show its slow directions, and
a small linear system gives the point that it would not move. Far from one that guess can be wrong,
so a jump is at most `reach` EM steps long, and one that loses is followed by a plain update.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyromix.data.rows import zeros
from pyromix.inference.objective import Objective

MEMORY = 6  # updates
FIRST_REACH, GROW, SHRINK = 3.0, 2.0, 1 / 3
RESCALE_EVERY = 8  # passes
SLOWEST = 1e8  # a jump of more EM steps than this is rounding noise, and promises nothing


class Proposal(NamedTuple):
    """Where each run goes next."""

    theta: Tensor  # [runs, size]
    plain: list[bool]  # whether that is an EM update, which cannot lose
    promised: list[float]  # the estimated nats between the run's best point and its optimum


class Anderson:
    """The memory of a batch of runs. A point is kept as two lines: `theta` and its EM step."""

    def __init__(self, objective: Objective, theta: Tensor, following: Tensor) -> None:
        self.objective, self.passes = objective, 0
        self.best = torch.stack([theta, following - theta], 1)
        # For the last few updates: the move of `theta`, the turn of its step, and move × scale².
        self.changes = zeros((len(theta), 3, MEMORY, theta.shape[1]), theta.dtype, theta.device)
        self.scale = objective.sensitivity(following)
        self.reach = [FIRST_REACH] * len(theta)
        self.jumped = [0.0] * len(theta)

    def propose(self, theta: Tensor, following: Tensor, accepted: list[bool]) -> Proposal:
        """The next points, after a pass at `theta` that did or did not improve each run."""
        point = torch.stack([theta, following - theta], 1)
        if not all(accepted):
            lost = torch.tensor([not each for each in accepted], device=theta.device)
            point[lost] = self.best[lost]
        newest = self.changes.select(2, self.passes % MEMORY)
        torch.sub(point, self.best, out=newest[:, :2])
        self.best, self.passes = point, self.passes + 1
        update, step = point.sum(1), point[:, 1]
        moves, turns, probes = self.changes[:, :, : self.passes].unbind(1)
        if self.passes % RESCALE_EVERY == 0:
            self.scale = self.objective.sensitivity(update)
            torch.mul(moves, self.scale.square().unsqueeze(1), out=probes)
        else:
            torch.mul(newest[:, 0], self.scale.square(), out=newest[:, 2])

        system = probes @ turns.mT
        system.diagonal(0, 1, 2).mul_(1 + 1e-7).sub_(1e-200)  # a losing jump leaves zeros
        mix = torch.linalg.solve_ex(system, probes @ step.unsqueeze(-1)).result.mT
        # What the memory does not explain takes a double step.
        jump = torch.baddbmm(step.unsqueeze(1), mix, moves, alpha=-1).baddbmm_(mix, turns, alpha=-2)
        jump = jump.squeeze(1).nan_to_num_(0, 0, 0)
        pair = torch.stack([step, jump], 1) * self.scale.unsqueeze(1)

        factors, promised = [], []
        for run, ((plain, along), (_, far)) in enumerate((pair @ pair.mT).tolist()):
            length = (far / plain) ** 0.5 if plain > 0 else 0.0
            factors.append(self._trusted_share(run, accepted[run], length))
            if along + plain < 0:  # it points back, to a saddle: leave that quickly instead
                factors[-1] *= -1
            promised.append(plain + min(SLOWEST * plain, abs(along)))
        trial = torch.addcmul(update, jump, jump.new_tensor(factors).unsqueeze(1))
        return Proposal(self.objective.confine(trial, update), [f == 0 for f in factors], promised)

    def keep(self, index: list[int]) -> None:
        """Forget all but these runs."""
        rows = torch.tensor(index, dtype=torch.long, device=self.best.device)
        self.best, self.changes, self.scale = (
            each.index_select(0, rows) for each in (self.best, self.changes, self.scale)
        )
        self.reach, self.jumped = [self.reach[i] for i in index], [self.jumped[i] for i in index]

    def _trusted_share(self, run: int, accepted: bool, length: float) -> float:
        """How much to take of a jump that is `length` EM steps long."""
        if not accepted:
            self.reach[run] = max(1.0, self.jumped[run] * SHRINK)
            return 0.0
        if length > self.reach[run]:
            self.reach[run] *= GROW
        self.jumped[run] = min(length, self.reach[run])
        return self.jumped[run] / length if length > 0 else 0.0
