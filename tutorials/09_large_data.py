# %% [markdown]
# # 9. Large data
#
# An EM pass needs only sums over rows: for each Gaussian component, a count, a sum and a sum of
# squares. Sums can be made anywhere and added later. So the same call fits rows that are on a GPU,
# on disk, or shared among processes. This tutorial fits one table all three ways, and needs no GPU.
#
# Data: a photograph by vultilion (CC BY 2.0), from scikit-learn. Each of its 273,280 pixels is
# a row of red, green and blue.

# %%
import os
import pathlib
import subprocess
import sys
import tempfile

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_sample_image

import pyromix as px

photo = load_sample_image("flower.jpg")
pixels = photo.reshape(-1, 3).astype(np.float32)
family = px.Mixture(px.Gaussian(), k=4)

# %% [markdown]
# ## CUDA
#
# A fit runs on the data's device, or on `device`, and its parameters stay there. The
# [CUDA page](../docs/cuda.md) says what runs on a card, and how far that has been tested.

# %%
device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.from_numpy(pixels).to(device)
fit = px.fit(family, x)
print(f"On {device}:", fit)

painted = fit.params["loc"][fit.predict(x)].reshape(photo.shape).cpu().numpy() / 255
fig, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
axes[0].imshow(photo)
axes[1].imshow(painted)
for ax, title in zip(axes, ["The photograph", "Each pixel as its component's mean"], strict=True):
    ax.set_title(title)
    ax.set_axis_off()
plt.show()

# %% [markdown]
# ## Batches
#
# Rows that do not fit in memory can come as a memory map, or from anything that yields the same
# batches each time it is iterated, such as a list or a `DataLoader`. This is still exact EM, with
# one update after all the batches. So their order does not matter, although the first here is
# all leaves and the middle ones hold the flower.

# %%
scratch = tempfile.TemporaryDirectory()
folder = pathlib.Path(scratch.name)
for i, part in enumerate(np.array_split(pixels, 8)):
    np.save(folder / f"part{i}.npy", part)

batches = [np.load(path, mmap_mode="r") for path in sorted(folder.glob("part*.npy"))]
batched = px.fit(family, batches, device=device)

# %% [markdown]
# ## Several processes
#
# Under `torchrun`, each process (a *rank*) reads its own files and passes `group`. The ranks add up
# their sums once a pass, and all end with the same fit. This script uses a card for each rank if
# there are enough, and otherwise the CPU.

# %%
script = """
import os, pathlib, sys
import numpy as np, torch, torch.distributed as td
import pyromix as px

folder = pathlib.Path(sys.argv[1])
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
cuda = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
if cuda:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
meeting = (folder / "ranks").as_uri()
td.init_process_group("nccl" if cuda else "gloo", meeting, rank=rank, world_size=ranks)

own = [np.load(path, mmap_mode="r") for path in sorted(folder.glob("part*.npy"))[rank::ranks]]
family = px.Mixture(px.Gaussian(), k=4)
fit = px.fit(family, own, device="cuda" if cuda else "cpu", group=td.group.WORLD)
fit.save(folder / f"fit{rank}.pt")
td.destroy_process_group()
"""
(folder / "train.py").write_text(script)

# %% [markdown]
# In a shell, `torchrun --standalone --nproc-per-node=2 train.py FOLDER` would start it, with a
# network port to meet at. The options below keep it to this machine: the ranks meet through a
# file, and talk over the loopback interface. For several machines, see
# [Large data](../docs/scale.md#several-processes-or-machines).

# %%
torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
by_file = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/agent"]
loopback = "lo0" if sys.platform == "darwin" else "lo"
private = {
    "GLOO_SOCKET_IFNAME": loopback,
    "NCCL_SOCKET_IFNAME": loopback,
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
}
subprocess.run(
    [*torchrun, *by_file, "--local-addr=127.0.0.1", folder / "train.py", folder],
    env=os.environ | private | {"OMP_NUM_THREADS": "1"},
    check=True,
)
ranks = [px.load(folder / f"fit{rank}.pt", device="cpu") for rank in range(2)]
scratch.cleanup()

# %% [markdown]
# ## The same answer
#
# The three fits have the same components, though perhaps in another order, and the same likelihood.
# Two ranks are no faster on a table this small, since starting them takes longer than the fit.

# %%
fits = {"in memory": fit, "8 batches": batched, "2 ranks": ranks[0]}

fig, ax = plt.subplots(figsize=(8, 2.4), layout="constrained")
for name, each in fits.items():
    colors, weights = each.params["loc"].cpu().numpy() / 255, each.params["weights"].cpu().numpy()
    order = colors.sum(1).argsort()
    widths = weights[order]
    label = f"{name}: {each.log_likelihood / each.n:.5f}"
    ax.barh(label, widths, left=widths.cumsum() - widths, color=colors[order], edgecolor="k")
ax.invert_yaxis()
ax.set(xlabel="weight", xlim=(0, 1), title="Mean log-likelihood, and the components' colours")
plt.show()
