"""Columns that would be misread are refused by name, and their look-alikes are not."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import pyromix as px

ROW_COUNT = 60
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 2)), columns=["a", "b"])


def add_column(values, name="c"):
    return FRAME.assign(**{name: (list(values) * ROW_COUNT)[:ROW_COUNT]})


MISREAD_TEXT = [
    ("numbers as text.*'\\?'", ["1.5", "2.5", "?"]),
    ("numbers as text.*'<1.1'", [1.5, 2.5, "<1.1"]),
    ("numbers as text.*'1,200'", ["1,200", "950", "875"]),
    ("numbers as text.*'\\$5'", ["$5", "$6.50"]),
    ("numbers as text.*'1,5'", ["1,5", "2,25"]),
    ("numbers as text", ["1.200,50 €", "15,00 €"]),
    ("numbers as text", ["5%", "12.5 %"]),
    ("numbers as text", ["(1,200)", "−3", "1\u00a0200"]),
    ("numbers as text", ["1e-3", "2E5"]),
    ("numbers as text", ["USD 5", "USD 7"]),
    ("numbers as text.*'missing'", ["1", "2", "3", "missing"]),
    ("numbers as text.*'n/a'", ["7", "n/a"]),
    ("numbers as text", [f"{weight} kg" for weight in range(60, 68)]),
    ("numbers as text", ["1.2k", "3M"]),
    ("numbers as text", ["1.5", "2.5", "missing", "pending"]),
    ("dates.*'2026-05-01'", ["2026-05-01", "2026-05-02"]),
    ("dates", ["01/02/2024", "13/02/2024"]),
    ("dates", ["1.2.2024", "3.2.2024"]),
    ("dates", ["May 1, 2026", "June 2, 2026"]),
    ("dates", ["01-May-26", "02-May-26"]),
    ("dates", ["Mon, 4 May 2026", "Tue, 5 May 2026"]),
    ("dates", ["2026-05-01T10:00:00Z", "2026-05-01 11:30"]),
    ("dates", ["2026-05", "2026-06"]),
    ("dates", ["12:30", "1:15 pm"]),
    ("'\\?', which may mark a missing", ["wet", "dry", "?"]),
    ("'nan', which may mark a missing", ["wet", "dry", "nan"]),
    ("' ', which may mark a missing", ["wet", "dry", " "]),
    ("both 'Wet' and 'wet '", ["Wet", "wet ", "dry"]),
    ("both 'very  wet' and 'very wet'", ["very wet", "very  wet"]),
    ("both", ["wet", "wet."]),
    ("both", ["wet", "<b>wet</b>"]),
    ("both", ["wet", "\x1b[31mwet\x1b[0m\x00"]),
    ("numbers as text.*'mass'.*header", ["mass", "1", "2"]),
    ("both", ["caf\u00e9", "cafe\u0301"]),
]


@pytest.mark.parametrize("cause, values", MISREAD_TEXT, ids=lambda each: str(each)[:30])
def test_misread_text_is_refused_unless_declared(cause, values):
    frame = add_column(values)
    for x in frame, [frame[:1], frame[1:]]:
        with pytest.raises(ValueError, match=f"Column 'c' .*{cause}.*declare"):
            px.fit(px.Table(), x)
    declared = px.fit(px.Table(), frame.astype({"c": "category"}))
    assert set(declared.categories["c"]) == set(values)


@pytest.mark.parametrize(
    "values",
    [
        ["1st", "2nd", "3rd", "Crew"],
        ["18-24", "25-34", "65+"],
        ["<18", "18-64", "adult"],
        ["<40", ">=40"],
        ["<18", "18-65", ">65"],
        ["3G", "4G", "5G"],
        ["36 months", "60 months"],
        ["May", "June", "March"],
        ["+", "-"],
        ["A", "A*", "A+", "A-"],
        ["None", "Some"],
        ["A1", "B2"],
        [f"site {number}" for number in range(15)],
        [f"market {number}" for number in range(15)],
        ["marine 1", "junior 2", "decade 3"],
    ],
    ids=str,
)
def test_categories_with_digits_are_kept(values):
    assert px.fit(px.Table(), add_column(values)).categories["c"] == sorted(values)


def test_an_explicit_categorical_takes_digits_but_not_stray_spellings():
    assert px.fit(px.Categorical(), ["1", "2", "?"]).categories == {0: ["1", "2", "?"]}
    for family in px.Categorical(), px.JointCategorical():
        with pytest.raises(ValueError, match="both 'AA' and 'Aa'"):
            px.fit(family, ["AA", "Aa", "aa"])
    genotypes = px.fit(px.Categorical(categories=["aa", "Aa", "AA"]), ["AA", "Aa", "Aa"])
    assert_allclose(genotypes.params["probs"], [[1 / 6, 3 / 6, 2 / 6]])


def test_a_numeric_family_names_the_value_that_made_a_column_text():
    with pytest.raises(TypeError, match=r"'c' holds '\?' in row 2"):
        px.fit(px.Gaussian(), add_column(["1.5", "2.5", "?"]))


SHUFFLED = np.random.default_rng(1).permutation(ROW_COUNT)
ENTRY_POINTS = {
    "fit": lambda family, x: px.fit(family, x),
    "batches": lambda family, x: px.fit(family, [x[:25], x[25:]]),
    "weights": lambda family, x: px.fit(family, x, weights=1 + SHUFFLED % 3),
    "select": lambda family, x: px.select(family, x, k=1),
    "compare": px.compare,
    "pair": px.pair,
    "estimator": lambda family, x: px.estimators.MixtureModel(family).fit(x),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("family", [px.Table(), px.Gaussian()], ids=str)
@pytest.mark.parametrize(
    "name, values",
    [
        ("Unnamed: 0", 3 * SHUFFLED),
        ("index", 3.0 * SHUFFLED),
        ("customerID", 1000 + 7 * SHUFFLED),
        ("userid", 7919 * SHUFFLED),
        ("X", 2 * SHUFFLED),
        ("subject_id", SHUFFLED % 6),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_named_identifier_is_refused(name, values, family, entry_point):
    with pytest.raises(ValueError, match=f"Column '{name}' looks like a row number or an ID"):
        ENTRY_POINTS[entry_point](family, add_column(values, name))


@pytest.mark.parametrize(
    "values",
    [1001 + SHUFFLED, [f"p{number}" for number in SHUFFLED.clip(1)]],
    ids=["numbers", "text with a duplicate"],
)
def test_a_table_refuses_an_identifier_of_any_name(values):
    for x in add_column(values), pl.from_pandas(add_column(values)):
        with pytest.raises(ValueError, match=r"Column 'c' .*an ID"):
            px.fit(px.Table(), x)


def test_columns_that_only_resemble_identifiers_are_modelled():
    frame = FRAME.assign(year=1950 + SHUFFLED, acid=SHUFFLED**2, has_id=SHUFFLED % 2, index=FRAME.a)
    frame["shop_id"] = pd.Categorical(SHUFFLED % 5)
    assert px.fit(px.Table(), frame).columns == list(frame)
    named = px.Product(all=(px.Gaussian(), ["a", "id"]))
    assert px.fit(named, add_column(SHUFFLED, "id")).columns == ["a", "id"]
    histogram = pd.DataFrame({"value": SHUFFLED, "count": 3})
    assert px.fit(px.Table(), histogram, weights="count").n == 3 * ROW_COUNT


def test_a_file_read_with_the_wrong_separator_is_named():
    with pytest.raises(ValueError, match="separator"):
        px.fit(px.Table(), pd.read_csv(io.StringIO(FRAME.to_csv(sep=";", index=False))))


@pytest.mark.parametrize("marker", [-1, "-1", "?", ""])
def test_a_marker_among_text_labels_is_no_class(marker):
    with pytest.raises(ValueError, match="may mark a missing value"):
        px.fit(px.Mixture(px.Gaussian(), 3), FRAME, labels=["u", "v", marker] * 20)


@pytest.mark.parametrize(
    "cause, y",
    [
        ("both 'Wet' and 'wet '", ["Wet", "wet ", "dry"] * 20),
        ("may mark a missing", ["wet", "?", "dry"] * 20),
        ("NaN or null", np.ma.masked_equal([0, 1, -999] * 20, -999)),
    ],
)
def test_a_classifier_screens_its_labels(cause, y):
    with pytest.raises(ValueError, match=cause):
        px.estimators.MixtureClassifier().fit(FRAME, y)
