"""Figures, which need Matplotlib (the `plot` extra). Each function takes an optional `ax`, and returns it."""

from hazax.plot.diagnostics import calibration, schoenfeld
from hazax.plot.estimates import estimate
from hazax.plot.forests import forest, subgroups
from hazax.plot.penalties import cv, path
from hazax.plot.states import cumulative_incidence, state_probabilities
from hazax.plot.survival import curves

__all__ = [
    "calibration",
    "cumulative_incidence",
    "curves",
    "cv",
    "estimate",
    "forest",
    "path",
    "schoenfeld",
    "state_probabilities",
    "subgroups",
]
