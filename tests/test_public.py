"""Every public name has a docstring."""

import functools
import inspect

import pytest

import pyromix as px
from pyromix.priors.lasso import GraphicalLassoResult
from pyromix.results.report import Report
from pyromix.workflow.comparison import Comparison
from pyromix.workflow.lasso_path import ChosenGraph
from pyromix.workflow.selection import Selection

MODULES = px, px.gaussian, px.distributions, px.plot, px.estimators
RECORDS = Selection, Comparison, ChosenGraph, GraphicalLassoResult
RECORDS += px.gaussian.Gaussian, px.gaussian.ScaledGaussian
PUBLIC = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
PUBLIC |= {each.__name__: each for each in (*MODULES, *RECORDS, Report)}
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_name_has_a_docstring(name):
    value = PUBLIC[name]
    assert (value.__doc__ or "").strip()
    assert not value.__doc__.startswith(f"{value.__name__}(")  # as a dataclass makes for itself


@pytest.mark.parametrize("name", CLASSES)
def test_methods_and_properties_have_docstrings(name):
    """An override may rest on the docstring of our own base class, but not of a library's."""
    members = [
        (key, getattr(base, key).__doc__)
        for base in PUBLIC[name].__mro__
        if base.__module__.startswith("pyromix")
        for key, value in vars(base).items()
        if not key.startswith("_")
        and (inspect.isroutine(value) or isinstance(value, property | functools.cached_property))
    ]
    assert {key for key, _ in members} == {key for key, doc in members if doc}


@pytest.mark.parametrize("record", RECORDS)
def test_a_result_describes_its_fields(record):
    assert [name for name in record.__annotations__ if name not in record.__doc__] == []
