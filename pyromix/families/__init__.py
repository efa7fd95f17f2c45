"""Families: immutable descriptions of a model and its priors, one to a file."""
