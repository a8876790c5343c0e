"""Compare nested models."""

import math
import warnings

from hazax._core.numerics.significance import ChiSquareTest, chi_square_test
from hazax.estimators.cox.coxph import CoxRegression
from hazax.estimators.result import CoxResult


def _same_offset(a: CoxResult, b: CoxResult) -> bool:
    """Told by the likelihood at zero coefficients, where that was computed."""
    nulls = [
        result.log_likelihood - result.inference.likelihood_ratio_test.statistic / 2
        for result in (a, b)
        if result.inference and result.inference.likelihood_ratio_test
    ]
    return len(nulls) < 2 or math.isclose(nulls[0], nulls[1], rel_tol=1e-9)


def _shared_columns_agree(a: CoxResult, b: CoxResult) -> bool:
    """Matched sets can lose different rows and keep the same outcomes; their covariates then differ."""
    if a.inference is None or b.inference is None or None in (a.recipe.coding.inputs, b.recipe.coding.inputs):
        return True
    theirs = dict(zip(b.coef_names, b.inference.null_score, strict=True))
    ours = zip(a.coef_names, a.inference.null_score, a.inference.inverse.diagonal(), strict=True)
    return all(abs(score - theirs.get(name, score)) * math.sqrt(variance) < 1e-6 for name, score, variance in ours)


def compare(small: CoxRegression, big: CoxRegression) -> ChiSquareTest:
    """Compare two nested Cox models by the likelihood-ratio test.

    Args:
        small, big: `CoxPH` models, fitted to the same rows without a penalty. `big` has all the terms of `small`.

    Returns:
        The test's `statistic`, `df` and `pvalue`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> empty = hazax.CoxPH().fit([[]] * 6, time, event)
        >>> print(round(hazax.compare(empty, model).pvalue, 3))
        0.326
    """
    if not isinstance(small, CoxRegression) or not isinstance(big, CoxRegression):
        raise TypeError("compare takes two fitted CoxPH models. For others, use term_tests() or compare aic_.")
    a, b = small._result, big._result
    if a.penalty or b.penalty:
        raise ValueError("A likelihood-ratio test does not hold for penalised fits. Refit with penalty=0.")
    if a.ties != b.ties:
        raise ValueError(f"The models use different ties ({a.ties!r} and {b.ties!r}). Refit with one method.")
    if a.fingerprint != b.fingerprint or (_same_offset(a, b) and not _shared_columns_agree(a, b)):
        raise ValueError(
            f"The models were fitted to different rows ({a.setting.n_samples} and {b.setting.n_samples} of them), "
            "outcomes, strata or weights. If a covariate has missing values, drop those rows before fitting either."
        )
    statistic, df = 2 * (b.log_likelihood - a.log_likelihood), len(b.coef) - len(a.coef)
    if df <= 0 or statistic < -1e-8 * abs(a.log_likelihood):
        raise ValueError(
            "The first model is not nested in the second, which must have more coefficients and fit at least as well. "
            "Pass the smaller model first, or compare aic_."
        )
    ours, theirs = a.recipe.coding.inputs, b.recipe.coding.inputs
    if not _same_offset(a, b) or (ours is not None and theirs is not None and not set(ours) <= set(theirs)):
        warnings.warn(
            "The first model has a column or an offset that the second lacks. The test holds only if the second can "
            "reproduce it; otherwise compare aic_.",
            stacklevel=2,
        )
    if any(result.inference and result.inference.is_robust for result in (a, b)):
        warnings.warn(
            "The likelihood-ratio test is model-based, but these fits have robust errors. Prefer big.term_tests().",
            stacklevel=2,
        )
    return chi_square_test(statistic, df)
