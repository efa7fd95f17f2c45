# %% [markdown]
# # 1. Coins and dice
#
# A density estimate is judged by the probability that it gives to data it has not seen. The
# simplest estimate, counting, can fail that test completely. This tutorial shows how, and repairs
# it with a prior.
#
# Data: 1,797 handwritten digits of 8 × 8 pixels, made by E. Alpaydin, from scikit-learn.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pyro.distributions as dist
import torch
from sklearn.datasets import load_digits

import pyromix as px

digits = np.random.default_rng(0).permutation(load_digits().data)

# %% [markdown]
# ## A coin
#
# A coin with probability p of heads gives h heads and t tails with likelihood pʰ(1 − p)ᵗ. The
# **maximum likelihood estimate** (MLE) is the peak of that curve, h/(h + t). After three heads it
# says that tails are impossible.
#
# Multiplying by a Beta(2, 2) prior, which is proportional to p(1 − p), adds one head and one tail.
# The peak of the product is the **maximum a posteriori** (MAP) estimate, (h + 1)/(h + t + 2). This
# is **Laplace smoothing**, and it is what `px.fit` does by default.

# %%
flips = [1, 1, 1]
coin_mle = px.fit(px.Bernoulli(), flips, method="mle").params["probs"].item()
coin_map = px.fit(px.Bernoulli(prior=dist.Beta(2.0, 2.0)), flips).params["probs"].item()

p = np.linspace(0, 1, 200)
fig, ax = plt.subplots(figsize=(6, 3), layout="constrained")
ax.plot(p, 4 * p**3, label=f"likelihood: peak at {coin_mle:.1f}")
ax.plot(p, 30 * p**4 * (1 - p), label=f"posterior: peak at {coin_map:.1f}")
ax.plot(p, 6 * p * (1 - p), ":", color="gray", label="prior")
ax.set(xlabel="probability of heads", ylabel="scaled to area 1", title="After three heads")
ax.legend()
plt.show()

# %% [markdown]
# ## A die
#
# Each pixel of these digits holds an amount of ink from 0 to 16, so one pixel is a loaded die with
# 17 faces. We see 30 throws, and keep the rest for testing. The MLE is each face's share of the
# throws, and the default Dirichlet(2) prior adds one throw to each face. `categories=17` declares
# the faces, since some have not come up.

# %%
train, test = digits[:30, 36], digits[30:, 36]
die = px.Categorical(categories=17)
die_mle, die_map = px.fit(die, train, method="mle"), px.fit(die, train)

faces = np.arange(17)
fig, ax = plt.subplots(figsize=(8, 3), layout="constrained")
ax.bar(faces - 0.2, die_mle.params["probs"][0].numpy(), 0.4, label="MLE")
ax.bar(faces + 0.2, die_map.params["probs"][0].numpy(), 0.4, label="MAP")
ax.plot(faces, (test[:, None] == faces).mean(0), "k.", label="share of the test throws")
ax.set(xlabel="ink in one pixel", ylabel="probability", xticks=faces)
ax.legend()
plt.show()

# %% [markdown]
# ## Why a zero count ruins the test likelihood
#
# The likelihood of a test set is a product, so one factor of zero makes it zero, however good the
# others are. The MLE wins on the training throws, as it must, and scores −inf on the test throws.
# `zero_rows` counts the throws that it called impossible. (The `vb` row is variational Bayes,
# which [tutorial 8](08_pyro_workflow.py) takes up.)

# %%
comparison = px.compare(die, train, test)
print(comparison.table)

# %% [markdown]
# ## How much to smooth
#
# Under a Dirichlet(1 + a) prior, MAP adds a throws to each face. Too few leave the unseen faces
# nearly impossible, and too many drown the data and give a fair die. The training score always
# prefers less smoothing, so only held-out data can find the middle.

# %%
added = np.logspace(-3, 3, 13)
smoothed = [
    px.fit(px.Categorical(prior=dist.Dirichlet(torch.full([17], 1 + a)), categories=17), train)
    for a in added
]
train_scores = [fit.log_prob(train).mean().item() for fit in smoothed]
test_scores = [fit.log_prob(test).mean().item() for fit in smoothed]

fig, ax = plt.subplots(figsize=(6, 3), layout="constrained")
ax.semilogx(added, train_scores, "o-", label="training throws")
ax.semilogx(added, test_scores, "o-", label="test throws")
ax.axhline(-np.log(17), linestyle=":", color="gray", label="a fair die")
ax.set(xlabel="throws added to each face", ylabel="mean log-likelihood")
ax.legend()
plt.show()

# %% [markdown]
# More data is a slow cure, because real tables have many columns and many rare values. With all 64
# pixels as independent dice and 1,000 training images, the MLE still rules out some test images.

# %%
whole_images = px.compare(die, digits[:1000], digits[1000:])
print(whole_images.table)
