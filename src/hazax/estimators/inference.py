"""Estimates with their covariance, and the errors, intervals and tests that follow."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.memory import check_fits
from hazax._core.numerics.linalg import dot
from hazax._core.numerics.significance import ChiSquareTest, chi_square_test, normal_quantile, quadratic_form, z_test
from hazax._core.roles import AnyArray
from hazax.errors import LEFT_OUT_OF_FILES
from hazax.estimators.cov_type import CovarianceChoice


def variances_along(directions: np.ndarray | None, covariance: np.ndarray) -> np.ndarray:
    """Along each row of `directions`, or along the axes."""
    if directions is None:
        return np.maximum(np.diag(covariance), 0)
    return np.maximum(np.einsum("ji,ij->i", covariance @ directions.T, directions), 0)


class Profile(NamedTuple):
    """From the profile of Firth's likelihood, for each coefficient."""

    limits: np.ndarray
    """At 95%."""
    pvalues: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inference:
    coef: np.ndarray
    penalty: float = 0.0
    basis: np.ndarray | None = None
    """Of the rows' span, after a ridge fit to far more columns than rows. The next two are then in that basis."""
    basis_covariance: np.ndarray | None
    basis_inverse: Any = None
    errors: np.ndarray | None = None
    """The standard errors, in place of those three, in a file that keeps no rows."""
    cov_type: str
    cov_reason: str
    """A sentence for the summary: which covariance this is, and why."""
    unit_role: str | None
    """The argument that labelled the independent units; `None` if they were rows."""
    small_sample_factor: float
    wald_test: ChiSquareTest | None
    wald_test_failure_reason: str | None
    null_score: Any = None
    """The score at zero coefficients, which tells whether two fits had the same values in a column."""
    likelihood_ratio_test: ChiSquareTest | None = None
    score_test: ChiSquareTest | None = None
    robust_score_test: ChiSquareTest | None = None
    own_term_tests: dict[str, ChiSquareTest] | None = None
    """For the terms whose test is not the plain Wald test."""
    profile: Profile | None = None

    @classmethod
    def of(
        cls,
        coef: np.ndarray,
        covariance: np.ndarray,
        choice: CovarianceChoice,
        has_rank: bool,
        tested: int | None = None,
    ) -> "Inference":
        """With a Wald test of the first `tested` estimates, or of all."""
        wald = quadratic_form(coef[:tested], covariance[:tested, :tested]) if has_rank else np.nan
        return cls(
            coef=np.asarray(coef),
            basis_covariance=covariance,
            cov_type=choice.cov_type,
            cov_reason=choice.sentence,
            unit_role=choice.role,
            small_sample_factor=choice.small_sample_factor(len(coef)),
            wald_test=None if np.isnan(wald) else chi_square_test(wald, len(coef[:tested])),
            wald_test_failure_reason="the covariance is rank-deficient" if np.isnan(wald) else None,
        )

    @property
    def is_robust(self) -> bool:
        return self.cov_type != "nonrobust"

    @property
    def robust_role(self) -> str | None:
        """The argument that robust errors of the same data need."""
        return self.unit_role if self.is_robust else None

    @property
    def penalised(self) -> bool:
        return self.penalty > 0

    @property
    def kept_covariance(self) -> np.ndarray:
        if self.basis_covariance is None:
            raise RuntimeError(f"Covariances of so many columns reveal the rows. {LEFT_OUT_OF_FILES}")
        return self.basis_covariance

    def without_covariance(self) -> "Inference":
        return dataclasses.replace(self, basis=None, basis_covariance=None, basis_inverse=None, errors=self.bse)

    def in_basis(self, X: AnyArray) -> AnyArray:
        return X if self.basis is None else dot(X, self.basis)

    def _expanded(self, matrix: np.ndarray) -> np.ndarray:
        if self.basis is None:
            return matrix
        check_fits(24 * len(self.coef) ** 2, f"A matrix over {len(self.coef):,} columns needs", "Read bse_ instead.")
        return self.basis @ matrix @ self.basis.T

    @property
    def covariance(self) -> np.ndarray:
        return self._expanded(self.kept_covariance)

    @property
    def inverse(self) -> np.ndarray:
        """A⁻¹, the inverse of the penalised information."""
        if self.basis is None:
            return self.basis_inverse
        beyond = 0.5 / self.penalty  # outside the span of the rows, only the penalty has curvature
        return self._expanded(self.basis_inverse - beyond * np.eye(len(self.basis.T))) + beyond * np.eye(len(self.coef))

    def _block(self, at: list[int]) -> np.ndarray:
        if self.basis is None:
            return self.kept_covariance[np.ix_(at, at)]
        return self.basis[at] @ self.kept_covariance @ self.basis[at].T

    def term_tests(self, terms: dict[str, list[int]]) -> pd.DataFrame:
        tests = [
            (self.own_term_tests or {}).get(name)
            or chi_square_test(quadratic_form(self.coef[at], self._block(at)), len(at))
            for name, at in terms.items()
        ]
        return pd.DataFrame(tests, index=list(terms), columns=["chisq", "df", "p"])

    def variances(self, contrasts: np.ndarray) -> np.ndarray:
        return variances_along(self.in_basis(contrasts), self.kept_covariance)

    @property
    def bse(self) -> np.ndarray:
        return np.sqrt(variances_along(self.basis, self.kept_covariance)) if self.errors is None else self.errors

    @property
    def zvalues(self) -> np.ndarray:
        return z_test(self.coef, self.bse)[0]

    @property
    def pvalues(self) -> np.ndarray:
        return z_test(self.coef, self.bse)[1] if self.profile is None else self.profile.pvalues

    def interval(self, level: float) -> np.ndarray:
        if self.profile is not None:
            if level != 0.95:
                raise ValueError("Firth's limits come from the data, so the model has only those at level=0.95.")
            return self.profile.limits
        return self.coef[:, None] + normal_quantile(level) * self.bse[:, None] * [-1, 1]

    @property
    def conf_int(self) -> np.ndarray:
        return self.interval(0.95)

    @property
    def inference_method(self) -> str:
        if self.profile is not None:
            return "profile_penalized_likelihood"
        if self.penalised:
            return "m_estimation"
        return "observed_information" if self.cov_type == "nonrobust" else "counting_process_score_sandwich"

    @property
    def inference_target(self) -> str:
        return "penalized_estimating_equation" if self.penalised else "partial_likelihood_parameter"

    @property
    def penalty_conditioning(self) -> str:
        return "fixed_penalty" if self.penalised else "not_applicable"

    @property
    def penalty_selection_adjusted(self) -> bool | None:
        return False if self.penalised else None
