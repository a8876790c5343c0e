"""Curves and tests for groups, without covariates."""
