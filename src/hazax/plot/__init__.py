"""Figures, which need Matplotlib (the `plot` extra). Each function takes an optional `ax`, and returns it."""

from hazax.plot.penalties import cv, path

__all__ = ["cv", "path"]
