"""Uses an installed pyromix that has no extras, as `check_wheel.py` sets it up."""

from importlib.resources import files

import numpy as np

import pyromix as px

assert (files("pyromix") / "py.typed").is_file()

rng = np.random.default_rng(0)
x = np.r_[rng.normal(-5, 1, (100, 2)), rng.normal(5, 1, (300, 2))]
fit = px.fit(px.Mixture(px.Gaussian(), k=2), x)
np.testing.assert_allclose(fit.params["weights"].sort().values, [0.25, 0.75], atol=0.01)

for module, package in ("plot", "matplotlib"), ("estimators", "scikit-learn"):
    try:
        getattr(px, module)
    except ModuleNotFoundError as error:
        assert f"needs {package}" in str(error), error
    else:
        raise AssertionError(f"{module} was imported without {package}.")

print(f"{px.__file__} works without extras.")
