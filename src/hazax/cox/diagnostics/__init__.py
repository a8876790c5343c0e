"""Residuals, and what is made of them: the sandwich covariance and the test of proportional hazards."""
