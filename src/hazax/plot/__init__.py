"""Figures, which need Matplotlib (the `plot` extra). Each function takes an optional `ax`, and returns it."""

from hazax.plot.diagnostics import calibration, forest, schoenfeld
from hazax.plot.penalties import cv, path
from hazax.plot.survival import cumulative_incidence, curves

__all__ = ["calibration", "cumulative_incidence", "curves", "cv", "forest", "path", "schoenfeld"]
