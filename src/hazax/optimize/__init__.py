"""Solvers, which know nothing of survival data."""
