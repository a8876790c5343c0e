"""What every regression estimator shares: its data arguments, its device, and concordance as its score."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from hazax.arrays import AnyArray, is_sparse
from hazax.checks import check_number
from hazax.data.arguments import DATA_ARGUMENTS, Arguments, check_names, gather
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.data.subjects import Subjects, read_subjects
from hazax.estimators.base import Estimator, Fitted
from hazax.estimators.result import Setting
from hazax.interop.devices import choose_device, computing_on
from hazax.interop.exchange import Home, take_in
from hazax.risk.index import RiskSets
from hazax.risk.pairs import concordance
from hazax.sharding import Shards


class WithInference(Estimator):
    """The attributes of a regression that has a covariance of its coefficients."""

    covariance_ = Fitted("inference")
    """Of the estimates, of the kind that `cov_type_` names."""
    cov_type_ = Fitted("inference")
    """The kind of covariance that was used."""
    bse_ = Fitted("inference")
    """The standard errors of `coef_`."""
    zvalues_ = Fitted("inference")
    """Each coefficient over its standard error."""
    pvalues_ = Fitted("inference")
    """Two-sided, for each coefficient."""
    conf_int_ = Fitted("inference")
    """The 95% limits of each coefficient."""
    wald_test_ = Fitted("inference")
    """Of all the coefficients; `None` if their covariance is rank-deficient."""

    def term_tests(self) -> pd.DataFrame:
        """A joint Wald test for each term: a frame of chisq, df and p. A rank-deficient term has NaN."""
        return self._result.needed_inference.term_tests(self._result.recipe.coding.terms)


class Regression(Estimator):
    """A subclass checks its options in `_check_options`, and turns a cohort into a result in `_fit`."""

    tol: float
    max_iter: int
    device: str
    _extra_arguments: tuple[str, ...] = ()

    coef_ = Fitted()
    """The coefficients, in the units of the columns."""
    coef_names_ = Fitted()
    """A name for each coefficient."""
    feature_names_in_ = Fitted()
    """The columns that a frame must have, if they had names."""
    n_features_in_ = Fitted()
    """How many columns the model reads."""
    n_samples_ = Fitted("setting")
    """The rows that counted: complete, and of positive weight."""
    n_events_ = Fitted()
    """The events among them, unweighted."""
    n_dropped_ = Fitted("setting")
    """The rows dropped for a missing value."""
    log_likelihood_ = Fitted()
    """At the estimate, without any penalty."""
    converged_ = Fitted("convergence")
    """Whether the optimality conditions hold."""
    n_iter_ = Fitted("convergence")
    """The solver's steps."""
    final_kkt_normalized_ = Fitted("convergence")
    """The largest score over its standard scale, which `tol` bounds."""
    termination_reason_ = Fitted("convergence")
    """One of "kkt_converged", "line_search_failed" and "stalled_with_large_kkt"."""
    optimization_stop_reason_ = Fitted("convergence")
    """The raw cause, such as "max_iter" or "separation"."""
    effective_device_ = Fitted("setting", "device")
    """Where the model predicts."""
    full_host_transfer_performed_ = Fitted("setting")
    """Whether data on a device was brought to the host."""

    def _check_options(self) -> None:
        check_number("tol", self.tol)
        check_number("max_iter", self.max_iter)

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> Any:
        raise NotImplementedError

    def _check_arguments(self, arguments: dict[str, Any]) -> None:
        check_names(arguments, {*DATA_ARGUMENTS, *self._extra_arguments})

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        return read_cohort(arguments, recipe)

    def _shards(self, X: Any) -> Shards | None:
        """The devices to split the rows over, for the models that can."""
        return None

    def _subjects(self, X: Any, **per_row: Any) -> Subjects:
        return read_subjects(X, self._result.recipe, self._result.effective_device, self._result.used, **per_row)

    def _read(self, X: Any, time: Any, event: Any, arguments: dict[str, Any]) -> tuple[Cohort, Setting]:
        self._check_options()
        self._check_arguments(arguments)
        home = Home.of(X)
        with computing_on(choose_device(self.device, home)):
            given = gather(X, time=time, event=event, **arguments)
            cohort = self._read_cohort(dataclasses.replace(given, shards=self._shards(X)))
        device = choose_device(self.device, home, self._parallel_work(cohort), cohort.n_rows)
        return cohort, Setting.of(cohort, home, device, [X, time, event, *arguments.values()])

    def _parallel_work(self, cohort: Cohort) -> int:
        """The numbers whose products a GPU would take over. Those of a sparse X stay on the host."""
        return 0 if is_sparse(cohort.X) else cohort.n_rows * len(cohort.recipe.coding.names)

    def fit(
        self,
        X: Any = None,
        time: Any = None,
        event: Any = None,
        *,
        y: Any = None,
        start: Any = None,
        entry: Any = None,
        strata: Any = None,
        subject_id: Any = None,
        cluster: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        init_coef: Any = None,
        formula: str | None = None,
        data: Any = None,
        **more: Any,
    ) -> Self:
        """Fit to `X, time, event`, to `X, y`, or to `formula` and `data`.

        With `data`, any per-row argument may be a column name, and X a list of them.

        Args:
            X: (n, p) numbers, as an array or a pandas or polars frame.
            time, event: when each row ends, and 1 or True if it ends in an event.
            y: in place of those, the columns (time, event), or scikit-survival's structured array.
            start, entry: two names for when each row begins. A row is at risk over (start, time].
            strata: labels of the groups that have baseline hazards of their own.
            subject_id: labels that join the rows of one subject.
            cluster: labels of the independent units, for robust errors.
            sample_weight: case weights. A weight of 0 deletes the row.
            offset: a fixed term of the linear predictor.
            init_coef: where the solver starts.
            formula: such as "Surv(time, status == 2) ~ age + C(arm) + strata(site)". Rows with missing values are
                dropped. A formula is Python code, so it must come from someone you trust.
            data: a pandas or polars frame.
            more: per-row arguments that only some models have, such as `upper`.
        """
        self._fitted = None
        # Spelled out above, since scikit-learn routes metadata by the signature.
        cohort, setting = self._read(X, time, event, {k: v for k, v in locals().items() if k in DATA_ARGUMENTS} | more)
        with computing_on(setting.effective_device):
            result = self._fit(cohort, setting, None if init_coef is None else np.asarray(take_in(init_coef)))
        for message in result.warnings:
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._fitted = result
        return self

    def _judged_on(
        self, X: Any, time: Any, event: Any, arguments: dict[str, Any], needed: Any, whole: bool = False
    ) -> Cohort:
        """Data to judge the model on, which must have those of the `needed` arguments that the fit had."""
        recipe = self._result.recipe
        self._check_arguments(arguments)
        formula, data = arguments.pop("formula", None), arguments.pop("data", None)
        if formula is not None and formula != getattr(recipe.coding.formula, "text", None):
            raise ValueError("formula is not the one that the model was fitted with. Leave it out, and pass data=.")
        given = gather(X, data=data, time=time, event=event, **arguments)
        cohort = self._read_cohort(dataclasses.replace(given, shards=None if whole else self._shards(X)), recipe)
        for role in needed:
            single_stratum = role == "strata" and recipe.strata is not None and len(recipe.strata) == 1
            absent = role not in cohort.values or role in recipe.arguments - cohort.recipe.arguments
            if recipe.had(role) and absent and not single_stratum:
                raise ValueError(f"The model was fitted with {role}, so pass `{role}=` here too.")
        return cohort

    def score(
        self,
        X: Any = None,
        time: Any = None,
        event: Any = None,
        *,
        y: Any = None,
        start: Any = None,
        entry: Any = None,
        strata: Any = None,
        subject_id: Any = None,
        cluster: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        formula: str | None = None,
        data: Any = None,
        **more: Any,
    ) -> float:
        """Harrell's concordance on these rows; for interval-censored or Markov data, their mean log likelihood."""
        arguments = {name: value for name, value in locals().items() if name in DATA_ARGUMENTS} | more
        with computing_on(self._result.effective_device):
            return self._score(self._judged_on(X, time, event, arguments, ("strata", "offset", *self._extra_arguments)))

    def _cohort_risk(self, cohort: Cohort) -> tuple[AnyArray, AnyArray, RiskSets]:
        """The rows' risk scores, their weights and their index."""
        raise NotImplementedError

    def _score(self, cohort: Cohort) -> float:
        device = self._result.effective_device
        return float(concordance(*self._cohort_risk(cohort), cohort.padded("subject_id", device)))
