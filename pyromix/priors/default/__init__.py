"""The default covariance prior, which empirical Bayes sets from the data."""

from pyromix.priors.default.covariance import make_default_covariance

__all__ = ["make_default_covariance"]
