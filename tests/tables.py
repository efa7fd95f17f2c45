"""Tables and batches that the CPU and GPU tests share."""

import numpy as np
import pandas as pd
import torch

import pyromix as px

MIXED = px.Mixture(px.Table(), 2)


def make_frame(seed):
    """Two groups, in whole numbers that every dtype holds exactly, with missing values."""
    rng = np.random.default_rng(seed)
    group = rng.random(240) < 0.3
    frame = pd.DataFrame(
        {
            "mass": rng.normal(100 + 90 * group, 12).round(),
            "size": rng.normal(60 + 50 * group, 9).round(),
            "soil": np.where(rng.random(240) < 0.2 + 0.6 * group, "dry", "wet"),
            "tame": rng.random(240) < 0.8 - 0.5 * group,
        }
    )
    return frame.mask((rng.random(frame.shape) < 0.05) & (np.arange(4) != 3)), group


class ReusedBuffer:
    """Batches with the means 0, 10 and 20, all written to one tensor."""

    def __init__(self, buffer):
        self.buffer = buffer

    def __iter__(self):
        noise = torch.linspace(-1, 1, self.buffer.numel()).view_as(self.buffer)
        return (self.buffer.copy_(noise + mean) for mean in (0, 10, 20))
