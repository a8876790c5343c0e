"""Numerical building blocks that know nothing of survival data."""
