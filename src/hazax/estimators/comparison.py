"""Compare nested models."""

import math
import warnings

import numpy as np

from hazax._core.numerics.significance import ChiSquareTest, chi_square_test
from hazax.estimators.cox.fine_gray import FineGrayResult
from hazax.estimators.cox.frailty import FrailtyResult
from hazax.estimators.cox.multistate import MultiStateResult
from hazax.estimators.parametric.plan import ParametricResult
from hazax.estimators.regression import Regression
from hazax.estimators.result import CoxResult, Result
from hazax.models.base import Model
from hazax.models.distributions.aft import AFT
from hazax.models.distributions.piecewise import PiecewiseExponential
from hazax.models.distributions.proportional import ProportionalHazards
from hazax.models.distributions.spline import RoystonParmar
from hazax.models.mixtures import MixtureCure
from hazax.models.multistate import MultiState

_WIDER_FAMILIES = {"exponential": ("weibull", "gengamma"), "weibull": ("gengamma",), "lognormal": ("gengamma",)}


def _other_rows(a: Result, b: Result) -> ValueError:
    return ValueError(
        f"The models were fitted to different rows ({a.setting.n_samples} and {b.setting.n_samples} of them), "
        "outcomes, strata or weights. If a covariate has missing values, drop those rows before fitting either."
    )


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


def _check_cox_fits(a: CoxResult, b: CoxResult) -> None:
    if isinstance(a, FineGrayResult):
        raise ValueError("Fine and Gray's weighted likelihood has no likelihood-ratio test. Use big.term_tests().")
    if a.is_penalised or b.is_penalised:
        raise ValueError(
            "A likelihood-ratio test does not hold for penalised fits. Use big.term_tests(), or refit with penalty=0."
        )
    if a.ties != b.ties:
        raise ValueError(f"The models use different ties ({a.ties!r} and {b.ties!r}). Refit with one method.")
    if isinstance(a, FrailtyResult) and isinstance(b, FrailtyResult):
        if (a.distribution, a.clusters) != (b.distribution, b.clusters):
            raise ValueError("The models have different frailties. Refit with one distribution and the same clusters.")
    elif _same_offset(a, b) and a.fingerprint == b.fingerprint and not _shared_columns_agree(a, b):
        raise _other_rows(a, b)
    if a.fingerprint != b.fingerprint:
        raise _other_rows(a, b)


def _are_among(few: np.ndarray, many: np.ndarray) -> bool:
    return bool(np.isclose(np.asarray(few)[:, None], many, rtol=1e-9, atol=1e-12).any(axis=1).all())


def _is_special_case(small: Model, big: Model, a: ParametricResult, b: ParametricResult) -> bool:
    """Of the baselines of two fits by one estimator."""
    if isinstance(small, MixtureCure) and isinstance(big, MixtureCure):
        return _is_special_case(small.latency, big.latency, a, b)
    if isinstance(small, AFT) and isinstance(big, AFT):
        # The exponential's strata differ in their intercepts, and the other families' in their scales.
        shares_strata = a.strata is None or small.family != "exponential"
        return big.family == small.family or (shares_strata and big.family in _WIDER_FAMILIES.get(small.family, ()))
    if isinstance(small, PiecewiseExponential) and isinstance(big, PiecewiseExponential):
        return _are_among(small.breakpoints, big.breakpoints)
    if isinstance(small, RoystonParmar) and isinstance(big, RoystonParmar):
        return _are_among(small.log_knots, big.log_knots)
    if isinstance(small, MultiState) and isinstance(big, MultiState):
        return small.transitions.keys() == big.transitions.keys()
    if isinstance(small, ProportionalHazards):
        is_exponential = "shape" in a.fixed
        return is_exponential or ("shape" not in b.fixed and isinstance(big, ProportionalHazards | RoystonParmar))
    return type(small) is type(big)


def _check_parametric_fits(a: ParametricResult, b: ParametricResult) -> None:
    if not a.fingerprint or not b.fingerprint:
        raise ValueError("A model comes from a file that does not record its rows' checksum. Refit it.")
    if a.fingerprint[:-1] != b.fingerprint[:-1]:
        raise _other_rows(a, b)
    if not _is_special_case(a.template, b.template, a, b):
        raise ValueError(
            "The first model's baseline is no special case of the second's, so the test does not hold. Pass the "
            "smaller model first, or compare aic_."
        )


def _checked_parts(small: Regression, big: Regression) -> list[tuple[Result, Result]]:
    """The pairs of fits that make up the two models."""
    if not isinstance(small, Regression) or not isinstance(big, Regression):
        raise TypeError("compare takes two fitted regressions, such as CoxPH models.")
    a, b = small._result, big._result
    if type(a) is not type(b) or (isinstance(a, ParametricResult) and type(small) is not type(big)):
        raise TypeError(
            f"compare takes two regressions of one kind, not a {type(small).__name__} and a {type(big).__name__}. "
            "Between parametric models, compare aic_."
        )
    if isinstance(a, MultiStateResult) and isinstance(b, MultiStateResult):
        if a.moves.names != b.moves.names:
            raise _other_rows(a, b)
        return list(zip(a.parts, b.parts, strict=True))
    return [(a, b)]


def compare(small: Regression, big: Regression) -> ChiSquareTest:
    """Compare two nested models by the likelihood-ratio test.

    Args:
        small, big: regressions of one kind, fitted to the same rows without a penalty. `big` has all the terms of
            `small`, and its family or a wider one, as "gengamma" is wider than "weibull".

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
    pairs, df, offsets_agree = _checked_parts(small, big), 0, True
    for a, b in pairs:
        if isinstance(a, CoxResult) and isinstance(b, CoxResult):
            _check_cox_fits(a, b)
            df, offsets_agree = df + len(b.coef) - len(a.coef), offsets_agree and _same_offset(a, b)
        elif isinstance(a, ParametricResult) and isinstance(b, ParametricResult):
            _check_parametric_fits(a, b)
            df, offsets_agree = (
                len(b.param_names) - len(a.param_names),
                a.fingerprint == b.fingerprint,
            )
    a, b = small._result, big._result
    statistic = 2 * (b.log_likelihood - a.log_likelihood)
    if df <= 0 or statistic < -1e-8 * abs(a.log_likelihood):
        raise ValueError(
            "The first model is not nested in the second, which must have more coefficients and fit at least as well. "
            "Pass the smaller model first, or compare aic_."
        )
    ours, theirs = a.recipe.coding.inputs, b.recipe.coding.inputs
    has_own_trend = not {a.coef_names[j] for j in a.recipe.coding.varying_columns} <= set(b.coef_names)
    if not offsets_agree or has_own_trend or (ours is not None and theirs is not None and not set(ours) <= set(theirs)):
        warnings.warn(
            "The first model has a column or an offset that the second lacks. The test holds only if the second can "
            "reproduce it; otherwise compare aic_.",
            stacklevel=2,
        )
    if any(result.inference and result.inference.is_robust for pair in pairs for result in pair):
        warnings.warn(
            "The likelihood-ratio test is model-based, but these fits have robust errors. Prefer big.term_tests().",
            stacklevel=2,
        )
    return chi_square_test(statistic, df)
