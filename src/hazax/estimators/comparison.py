"""Compare nested models."""

import warnings
from typing import Any

from hazax.estimators.coxph import CoxPH
from hazax.inference import ChiSquareTest, chi_square_test


def compare(small: CoxPH, big: CoxPH) -> ChiSquareTest:
    """The likelihood-ratio test of `big` against `small`, which must be nested in it and fitted to the same rows."""
    results: list[Any] = [small._result, big._result]
    a, b = results
    if a.penalty or b.penalty:
        raise ValueError("A likelihood-ratio test does not hold for penalised fits. Refit with penalty=0.")
    if a.ties != b.ties:
        raise ValueError(f"The models use different ties ({a.ties!r} and {b.ties!r}). Refit with one method.")
    same_table = a.n_dropped == b.n_dropped
    if a.fingerprint != b.fingerprint or (same_table and a.dropped_checksum != b.dropped_checksum):
        raise ValueError(
            f"The models were fitted to different rows ({a.n_samples} and {b.n_samples} of them), outcomes, strata or "
            "weights. If a covariate has missing values, drop those rows before fitting either model."
        )
    statistic, df = 2 * (b.log_likelihood - a.log_likelihood), len(b.coef) - len(a.coef)
    if df <= 0 or statistic < -1e-8 * abs(a.log_likelihood):
        raise ValueError(
            "The first model is not nested in the second, which must have more coefficients and fit at least as well. "
            "Pass the smaller model first, or compare aic_."
        )
    if any(result.inference and result.inference.cov_type != "nonrobust" for result in results):
        warnings.warn(
            "The likelihood-ratio test is model-based, but these fits have robust errors. Prefer big.term_tests().",
            stacklevel=2,
        )
    return chi_square_test(statistic, df)
