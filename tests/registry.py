"""Every family variant, with true parameters and a log density that owes nothing to pyromix.

To add a family, add one `Entry` to `REGISTRY`; `test_laws.py` then holds it to every law.
"""

import itertools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special, stats

import pyromix as px

REAL, POSITIVE = None, "positive"  # continuous columns; a discrete one is its number of values
WEIGHTS = np.array([0.4, 0.6])
# What an entry may lack.
FLAGS = {
    "mixture",  # it can be a component
    "mle",  # it is worth fitting by MLE too: not so if only its prior is new
    "gaps",  # it can be fitted to rows with NaN
    "marginals",  # it has `marginal` and `condition`, and scores rows with NaN
    "smooth",  # its density is smooth, and its mode has a zero gradient
    "equivariance",  # its prior follows the data's units and column order
    "vb",  # it has a closed-form variational posterior
    "draws",  # its prior can be sampled
}


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    family: object
    truth: dict  # the `params` of a mixture of two components, without the weights
    density: Callable  # (one component's params, x [n, m], its m columns) -> log density [n]
    columns: tuple = (REAL,) * 3
    shared: tuple = ()  # the keys of `truth` that have no component axis
    lacks: tuple = ()  # from FLAGS
    source: object = None  # the family that takes `truth`, if `family` needs data first

    def has(self, flag):
        assert {flag, *self.lacks} <= FLAGS
        return flag not in self.lacks

    def component(self, params, c):
        return {
            key: np.asarray(value if key in self.shared else value[c], float)
            for key, value in params.items()
            if key != "weights"
        }

    def log_prob(self, params, x):
        """The log density of each row's observed cells, for a mixture's params or a lone one's."""
        params = {key: np.asarray(value) for key, value in params.items()}
        if "weights" in params:
            each = [self.log_prob(self.component(params, c), x) for c in range(len(WEIGHTS))]
            return special.logsumexp(each, 0, params["weights"][:, None])
        result, seen = np.zeros(len(x)), ~np.isnan(x)
        for pattern in np.unique(seen[seen.any(1)], axis=0):
            rows, columns = (seen == pattern).all(1), pattern.nonzero()[0]
            result[rows] = self.density(params, x[rows][:, columns], columns)
        return result


def dense(matrix, d):
    """A full, diagonal or spherical covariance as `[d, d]`."""
    return matrix if matrix.ndim == 2 else np.eye(d) * matrix


def normal(p, x, at):
    covariance = dense(p["covariance"], len(p["loc"]))[np.ix_(at, at)]
    return stats.multivariate_normal(p["loc"][at], covariance).logpdf(x)


def student(p, x, at):
    scale = dense(p["scale"], len(p["loc"]))[np.ix_(at, at)]
    return stats.multivariate_t(p["loc"][at], scale, p["df"]).logpdf(x)


def radial_laplace(p, x, at):
    """The distance from the centre is Gamma(d, 1), and the direction is uniform."""
    d, root = len(at), np.linalg.cholesky(dense(p["scale"], len(at)))
    radius = np.linalg.norm(np.linalg.solve(root, (x - p["loc"]).T), axis=0).clip(1e-15)
    sphere = 2 * np.pi ** (d / 2) / special.gamma(d / 2) * radius ** (d - 1)
    return stats.gamma(d).logpdf(radius) - np.log(sphere * np.linalg.det(root))


def laplace(p, x, at):
    return stats.laplace(p["loc"][at], p["scale"][at]).logpdf(x).sum(1)


def bernoulli(p, x, at):
    return stats.bernoulli(p["probs"][at]).logpmf(x).sum(1)


def categorical(p, x, at):
    return np.log(p["probs"][at, x.astype(int)]).sum(1)


def poisson(p, x, at):
    return stats.poisson(p["rate"][at]).logpmf(x).sum(1)


def joint(p, x, at):
    table = p["probs"].reshape(JOINT_SIZES)
    table = table.sum(tuple(set(range(table.ndim)) - set(at)))
    return np.log(table[tuple(x.astype(int).T)])


def product(**parts):
    """The density of a `Product`, from `name=(density, columns)`."""

    def density(p, x, at):
        total = np.zeros(len(x))
        for name, (part, columns) in parts.items():
            own = {key.split("/")[1]: p[key] for key in p if key.startswith(f"{name}/")}
            if (mine := np.isin(at, columns)).any():
                total += part(own, x[:, mine], np.array([columns.index(j) for j in at[mine]]))
        return total

    return density


LOC = np.array([[0.0, 1, -1], [4, -2, 2]])
FULL = np.array(
    [
        [[1, 0.5, 0.2], [0.5, 1.5, -0.3], [0.2, -0.3, 0.8]],
        [[1.4, -0.4, 0], [-0.4, 0.9, 0.3], [0, 0.3, 1.1]],
    ]
)
MATRICES = {"full": FULL, "tied": FULL[0], "diag": FULL.diagonal(0, 1, 2), "spherical": [0.8, 1.4]}
COINS = {"probs": [[0.8, 0.75, 0.2, 0.25, 0.8, 0.3], [0.2, 0.3, 0.8, 0.7, 0.25, 0.8]]}
FACES = np.array([[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]])
DICE = {"probs": FACES[[[0, 1, 2, 0], [2, 0, 1, 1]]]}
RAGGED = {"probs": DICE["probs"].copy()}
RAGGED["probs"][:, 1] = [[0.8, 0.2, 0], [0.25, 0.75, 0]]
RATES = {"rate": [[1.0, 6, 2], [6, 1.5, 7]]}
JOINT_SIZES = 2, 3, 2
JOINT = {"probs": [np.array([9, 2, 3, 4, 2, 8, 3, 7, 2, 5, 3, 2]) / 50]}
ALL_STATES = px.fit(px.JointCategorical(), list(itertools.product(*map(range, JOINT_SIZES)))).family
MIXED = px.Product(g=(px.Gaussian(), [2, 0]), c=(px.Categorical(), [1]), p=(px.Poisson(), [3]))
MIXED_TRUTH = {
    "g/loc": LOC[:, :2],
    "g/covariance": FULL[:, :2, :2],
    "c/probs": DICE["probs"][:, :1],
    "p/rate": [[1.0], [5.0]],
}
MIXED_DENSITY = product(g=(normal, [2, 0]), c=(categorical, [1]), p=(poisson, [3]))

OWN_PRIOR = "mle", "equivariance"
KINKED = "smooth", "vb"
LASSO = *OWN_PRIOR, *KINKED, "draws"
RADIAL = "gaps", "marginals", "vb"
NIW = px.NormalInverseWishart([1.0, 0, 0], 0.5, 5, 2 * FULL[1])
ROUND_NIW = px.NormalInverseWishart(1, 2, 3, 4)
IW = px.InverseWishart(5, [1.0, 2, 3])
NORMAL = dist.Normal(1.0, 2.0)
MVN = dist.MultivariateNormal(torch.ones(3).double(), torch.tensor(3 * FULL[0]))
BETA, GAMMA = dist.Beta(3.0, 1.5), dist.Gamma(3.0, 0.5)
DIRICHLET = dist.Dirichlet(torch.tensor([1.5, 2, 4]))


def elliptical(name, family, density=normal, key="covariance", lacks=(), **more):
    """An entry with a `loc`, a matrix named `key` in the family's structure, and `more` params."""
    truth = {"loc": LOC, key: MATRICES[family.covariance], **more}
    shared = (key,) if family.covariance == "tied" else ()
    return Entry(name, family, truth, density, shared=shared, lacks=lacks)


def by_cell(place, truth, log_density, kind, lacks=()):
    """An entry for the family "file:Class", with `log_density(x, **params)` for each cell."""

    def density(p, x, at):
        return log_density(x, **{key: value[at] for key, value in p.items()}).sum(1)

    family = pkgutil.resolve_name(f"pyromix.families.{place}")()
    return Entry(place.split(":")[0], family, truth, density, (kind,) * 3, lacks=lacks)


REGISTRY = [
    elliptical("full", px.Gaussian()),
    elliptical("tied", px.Gaussian("tied")),
    elliptical("diag", px.Gaussian("diag")),
    elliptical("spherical", px.Gaussian("spherical")),
    elliptical("full_niw", px.Gaussian(prior=NIW), lacks=OWN_PRIOR),
    elliptical("tied_niw", px.Gaussian("tied", prior=NIW), lacks=OWN_PRIOR),
    elliptical("spherical_niw", px.Gaussian("spherical", prior=ROUND_NIW), lacks=OWN_PRIOR),
    elliptical("full_iw", px.Gaussian(covariance_prior=IW), lacks=OWN_PRIOR),
    elliptical("diag_iw", px.Gaussian("diag", covariance_prior=IW), lacks=OWN_PRIOR),
    elliptical("full_normal", px.Gaussian(loc_prior=NORMAL), lacks=OWN_PRIOR),
    elliptical("diag_mvn", px.Gaussian("diag", loc_prior=MVN), lacks=OWN_PRIOR),
    elliptical("ridge", px.Gaussian(covariance_prior=px.Ridge(0.005)), lacks=OWN_PRIOR),
    elliptical("lasso", px.Gaussian(covariance_prior=px.GraphicalLasso(0.005)), lacks=LASSO),
    elliptical("student", px.StudentT(), student, "scale", ("vb",), df=[4.0, 3.0]),
    elliptical("student_tied", px.StudentT(5, "tied"), student, "scale", ("vb",), df=[5.0, 5.0]),
    elliptical("student_diag", px.StudentT(None, "diag"), student, "scale", ("vb",), df=[3.0, 4.0]),
    elliptical("mv_laplace", px.MultivariateLaplace(), radial_laplace, "scale", RADIAL),
    Entry("laplace", px.Laplace(), {"loc": LOC, "scale": MATRICES["diag"]}, laplace, lacks=KINKED),
    Entry("bernoulli", px.Bernoulli(), COINS, bernoulli, (2,) * 6),
    Entry("bernoulli_beta", px.Bernoulli(BETA), COINS, bernoulli, (2,) * 6, lacks=OWN_PRIOR),
    Entry("categorical", px.Categorical(), DICE, categorical, (3,) * 4),
    Entry("ragged", px.Categorical(), RAGGED, categorical, (3, 2, 3, 3)),
    Entry("declared", px.Categorical(DIRICHLET, 3), DICE, categorical, (3,) * 4, lacks=OWN_PRIOR),
    by_cell("poisson:Poisson", RATES, lambda x, rate: stats.poisson.logpmf(x, rate), 35),
    Entry("poisson_gamma", px.Poisson(GAMMA), RATES, poisson, (35,) * 3, lacks=OWN_PRIOR),
    Entry("product", MIXED, MIXED_TRUTH, MIXED_DENSITY, (REAL, 3, REAL, 25)),
    Entry(
        "joint",
        px.JointCategorical(),
        JOINT,
        joint,
        JOINT_SIZES,
        lacks=("mixture", "gaps"),
        source=ALL_STATES,
    ),
]
BY_NAME = {entry.name: entry for entry in REGISTRY}


def mixture(name):
    """A registered mixture, and its independent log density."""
    entry = BY_NAME[name]
    params = {"weights": WEIGHTS} | entry.truth
    return px.Density(px.Mixture(entry.family, 2), params), lambda x: entry.log_prob(params, x)
