"""Where runs begin. A start shares the rows among the states; M steps turn that into parameters."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from pyromix.data.rows import Rows
from pyromix.inference.starts import start_labels
from pyromix.workflow.handwritten.features import features
from pyromix.workflow.handwritten.joint import Joint
from pyromix.workflow.handwritten.steps import Block, Expectation, m_step

LEAK = 1e-3  # every state gets a little of every row, so that none starts empty or on one point
FAINT = 1e-9  # a share of the prior that only breaks ties
EFFORT, TOL = 50, 0.5  # a scale may begin many powers of ten from the data's


Move = Callable[[Tensor], Tensor]  # from a fit's table `[states, rows]` to new responsibilities


class Starts:
    """Makes `theta [runs, size]`, afresh or by changing a fit."""

    def __init__(self, joint: Joint, blocks: list[Block]) -> None:
        self.joint, self.blocks = joint, blocks
        self.observed, self.everything = features(joint)

    def fresh(self, numbers: Sequence[int]) -> Tensor:
        """From partitions of the rows and first guesses, whose kinds vary with a start's number."""
        space = self.joint.space
        index = torch.tensor(numbers, device=space.centre.device)[:, None]
        noise = torch.randn(len(index), len(space.centre)).to(space.centre)
        # Where the data are far from the prior there is a mode near each. Most runs all but ignore
        # the prior at first. The rest heed it, from scales so varied that some let it win.
        heeding = index % 4 == 3
        scales = space.where(lambda site: site.is_positive)
        theta = space.centre + space.spread * noise * (index % 2)
        theta += 6 * noise[:, :1] * heeding * scales
        weights = torch.nn.functional.one_hot(self._partitions(index[:, 0]), self.joint.states).mT
        return self._settle(theta, weights, torch.where(heeding[:, 0], 1, FAINT))

    def moves(self, count: int) -> list[Move]:
        """Ways to deal out the rows of two states differently: swaps, and `count` others."""
        states = range(self.joint.states)
        pairs = list(itertools.combinations(states, 2))
        swaps = [partial(self._swap, a=a, b=b) for a, b in pairs]
        others = [partial(self._uncross, a=a, b=b) for a, b in pairs] + [
            partial(self._relocate, a=a, b=b) for a, b in itertools.permutations(states, 2)
        ]
        repeated = itertools.islice(itertools.cycle(_shuffled(others)), count)  # cuts are random
        return [*_shuffled(swaps)[: 2 * count], *repeated]

    def moved(self, theta: Tensor, moves: Sequence[Move]) -> Tensor:
        """From the fit `theta [size]`, after each of these moves."""
        table = self.joint(theta[None]).table[0]
        weights = torch.stack([move(table) for move in moves]).nan_to_num(0)
        return self._settle(
            theta.expand(len(moves), -1), weights, theta.new_full([len(moves)], FAINT)
        )

    def _swap(self, table: Tensor, a: int, b: int) -> Tensor:
        """Where states differ in prior or form, it matters which one takes which cluster."""
        weights = table.softmax(0)
        weights[[a, b]] = weights[[b, a]]
        return weights

    def _uncross(self, table: Tensor, a: int, b: int) -> Tensor:
        """Two curves that cross can each have half of the other: swap them on one side only."""
        weights = table.softmax(0)
        return self._swap(table, a, b).where(self._side(weights[a] * weights[b]), weights)

    def _relocate(self, table: Tensor, a: int, b: int) -> Tensor:
        """State `a` leaves its rows to the others, and takes half of those of `b`."""
        weights = table.index_fill(0, torch.tensor(a).to(table.device), -torch.inf).softmax(0)
        weights[a] = weights[b] * self._side(weights[b])
        weights[b] -= weights[a]
        return weights

    def _side(self, weights: Tensor) -> Tensor:
        """`[rows]`: a random cut through the weighted rows, mostly across their length."""
        share = weights / weights.sum()
        points = self.everything - share @ self.everything
        normal = torch.randn(points.shape[1]).to(points)
        return points @ (share * (points @ normal) @ points) > 0

    def _partitions(self, numbers: Tensor) -> Tensor:
        """`[runs, rows]`: clusters of the observations, clusters that also see the covariates,
        and states at random, which suit components that cross."""
        states, kinds = self.joint.states, numbers % 5
        labels = torch.randint(states, (len(numbers), len(self.observed))).to(self.observed.device)
        random = torch.Generator().manual_seed(int(torch.randint(2**31, ())))
        for view, chosen in (self.observed, kinds < 2), (self.everything, kinds % 4 >= 2):
            if view.any() and chosen.any():
                clusters = start_labels(view.float(), Rows(view), states, int(chosen.sum()), random)
                labels[chosen] = clusters.long()
        return labels

    def _settle(self, theta: Tensor, weights: Tensor, first_share: Tensor) -> Tensor:
        """Fit `weights [runs, states, rows]`, with only `first_share` of the prior at first."""
        joint = self.joint
        weights = (weights + LEAK / joint.states) * joint(theta).table.isfinite()
        for share in first_share, None:
            theta = m_step(Expectation(joint, weights, share), self.blocks, theta, EFFORT, TOL)
        return theta


def _shuffled(moves: Sequence[Move]) -> list[Move]:
    return [moves[index] for index in torch.randperm(len(moves)).tolist()]
