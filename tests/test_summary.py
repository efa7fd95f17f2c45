"""What fits and tables show of themselves."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from registry import REGISTRY

import pyromix as px

FRAME = pd.DataFrame(
    {"<b>&": [1.0, 3, 1, 3], "pet": ["<i>", "<i>", "<i>", "dog"], "n": list("aabb")}
)


def cells(shown):
    """The text of an HTML table. It must be well formed, and hold none but our own tags."""
    page = ElementTree.fromstring(shown._repr_html_().replace("<br>", "<br/>"))
    assert {each.tag for each in page.iter()} <= {"div", "p", "b", "br", "table", "tr", "th", "td"}
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_the_summary_gives_each_column_its_family_and_values():
    fit = px.fit(px.Table(), FRAME[["<b>&", "pet"]], method="mle")
    table = [
        ["column", "family", "value"],
        ["<b>&", "Gaussian", "2 ± 1"],
        ["pet", "Categorical", "<i> 75%"],
    ]
    assert cells(fit) == table
    assert repr(fit).split("\n\n")[1].split() == " ".join(np.ravel(table)).split()
    log_likelihood = -2 * (np.log(2 * np.pi) + 1) + np.log(0.75**3 * 0.25)
    assert "MLE fit to 4 rows, converged" in repr(fit)
    assert f"log-likelihood {log_likelihood:.2f}" in repr(fit)


def test_names_are_escaped_in_rules_and_selections():
    rules = px.fit(px.JointCategorical(), FRAME, method="mle").rules()
    assert {"<b>&", "<i>"} <= {cell for row in cells(rules) for cell in row}
    chosen = px.select(px.Product(g=(px.Gaussian(), "<b>&")), FRAME, [1, 9])
    assert "<b>&" in cells(chosen)[1][0]
    assert "<b>&" in repr(chosen)


def test_names_are_escaped_in_comparisons():
    constant = FRAME.assign(**{"<b>&": 1.0})
    family = px.Product(**{"<u>": (px.Gaussian(), "<b>&")})
    heading, mle, *others = cells(px.compare(family, constant, constant))
    assert "Δ <u>/loc" in heading
    assert "<b>&" in mle[heading.index("note")]
    assert [row[0] for row in others] == ["map", "vb"]


def test_a_lasso_path_shows_as_its_table(rng):
    frame = pd.DataFrame(rng.normal(size=(40, 2)).cumsum(1), columns=["<b>&", "<i>"])
    heading, *rows = cells(px.graphical_lasso_path(frame, [100.0, 0.125]))
    assert heading[:2] == ["penalty", "edges"]
    assert [[*row[:2], row[-1]] for row in rows] == [["100.00", "0", ""], ["0.125", "1", "best"]]


@pytest.mark.parametrize("library", [pd, pl])
def test_tables_become_frames(library):
    table = px.select(px.Table(), FRAME, [1, 9]).table
    assert list(library.DataFrame(table)["k"]) == table["k"] == [1, 9]
    assert table[:1]["k"] == [1]


@pytest.mark.parametrize("entry", REGISTRY, ids=lambda entry: entry.name)
def test_every_family_has_a_line_for_each_column(entry):
    density = px.Density(entry.source or entry.family, entry.component(entry.truth, 0))
    names = [row[0] for row in cells(density)[1:] if not row[0].endswith("df)")]
    assert names == list(map(str, range(len(entry.columns))))


def test_a_student_t_shows_its_df():
    params = {"weights": [0.5, 0.5], "loc": [[0.0], [1]], "scale": [[1.0], [4]], "df": [2.5, 30]}
    density = px.Density(px.Mixture(px.StudentT(covariance="diag"), 2), params)
    assert cells(density)[-1] == ["(df)", "", "2.5", "30"]
    fit = px.fit(px.Product(size=(px.StudentT(7), "<b>&")), FRAME)
    assert repr(fit).splitlines()[-1].split() == ["(size/df)", "7"]


def test_a_large_model_is_cut_short_and_says_so():
    params = {"weights": np.full(20, 0.05), "probs": np.full((20, 500), 0.5)}
    density = px.Density(px.Mixture(px.Bernoulli(), 20), params)
    assert np.shape(cells(density)) == (2 + 12, 2 + 8)
    assert cells(density)[1][2:] == ["0.05"] * 8
    assert "500 columns (at most 12 columns and 8 components shown)" in repr(density)
