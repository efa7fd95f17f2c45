"""Without a card: no tensor may be made on the default device instead of the data's.

With "meta" as the default, such a tensor has no values, so the first use of it fails.
"""

import pandas as pd
import pytest
import torch
from pyro.infer import Trace_ELBO
from registry import mixture
from test_laws import assert_same_fit, cases

import pyromix as px
from pyromix import kernels


@pytest.fixture(autouse=True)
def torch_pass(monkeypatch):
    monkeypatch.setattr(kernels, "backend", lambda rows, terms: kernels.blocked)


def use(case, x, path):
    fit = case.fit(x, starts=4, max_iter=30, tol=0.1, weights=torch.ones_like(x[:, 0]))
    answers = [fit.log_prob(x), fit.predict(x), fit.sample(3, seed=0), fit.mean]
    answers += [] if "df" in fit.params else [fit.covariance]
    answers += [fit.outliers(x, 0.2), fit.impute(x), fit.impute(x, draws=1, seed=0)]
    if case.entry.has("marginals"):
        answers += [fit.condition({0: x[:, 0].nanmedian()}).mean, fit.conditional(x, [1]).mean]
        answers += [fit.relevance()]
    model, guide = px.pair(fit.family, x, case.method, init=fit)
    Trace_ELBO().loss_and_grads(model, guide, x)
    fit.save(path)
    return px.load(path), answers, repr(fit)


@pytest.mark.filterwarnings("ignore::pyromix.ConvergenceWarning")
@pytest.mark.parametrize(
    "case",
    [
        *cases(methods=["map"]).args[1],
        *cases("vb", methods=["vb"], gaps=[False]).args[1],
        *cases(methods=["mle"], gaps=[False]).args[1],
    ],
    ids=str,
)
def test_every_family_follows_its_data(case, tmp_path):
    x = torch.tensor(case.rows(80))
    with torch.device("meta"):
        fit, answers, _ = use(case, x, tmp_path / "fit.pt")
    assert {value.device.type for value in [*fit.params.values(), *answers]} == {"cpu"}


def test_the_workflows_follow_their_data():
    x, family = mixture("diag")[0].sample(26_000, seed=0), px.Mixture(px.Gaussian("diag"), 2)
    frame = pd.DataFrame(
        {"a": x[:60, 0].numpy(), "b": ["u", "v", None] * 20, "c": [True, False] * 30}
    )
    want = px.fit(family, x, starts=2)
    with torch.device("meta"):
        assert_same_fit(px.fit(family, x.split(5000), starts=2), want, 1e-4)
        assert px.select(px.Gaussian("diag"), x[:60], [1, 2], "heldout", starts=2).best.n == 60
        assert len(px.compare(family, x[:60], x[60:90]).fits) == 3
        table = px.fit(px.Mixture(px.Table(), 2), frame, starts=2, labels=[0, 1] + [-1] * 58)
        assert not table.impute(frame).isna().any().any() and table.rules()[0]["lift"] > 1
        assert px.graphical_lasso_path(x[:60], [0.1]).best.precision.is_cpu
