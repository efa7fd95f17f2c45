"""Densities and fits, and the questions that they answer."""
