"""What every regression estimator shares: its data arguments, its device, and concordance as its score."""

import abc
import dataclasses
import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from hazax._core.arrays import is_sparse
from hazax._core.checks import check_number
from hazax._core.roles import ArrayLike
from hazax._core.sharding import Shards
from hazax.data.arguments import DATA_ARGUMENTS, Arguments, Covariates, PerRowLike, check_names, gather
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.estimators.base import Fitted, check_concrete, forget_fit, is_fitted, not_yet_fitted
from hazax.estimators.effects import effect
from hazax.estimators.result import Result, Setting
from hazax.interop.devices import choose_device, computing_on
from hazax.interop.exchange import Location, take_in


class Regression(BaseEstimator, abc.ABC):
    """A subclass checks its options in `_check_options`, and turns a cohort into a result in `_fit`."""

    tol: float
    max_iter: int
    device: str
    _result: Result = not_yet_fitted(Result)
    _extra_arguments: ClassVar[tuple[str, ...]] = ()
    _takes_flexible_terms: ClassVar[bool] = False
    _pure_function: ClassVar[str] = "hazax.cox.fit"
    """What to call in its place under a transform."""
    _ratio_name: ClassVar[str] = "hazard ratio"
    """What exp of a coefficient is."""

    coef_ = Fitted[Result](lambda fit: fit.coef)
    """The coefficients, in the units of the columns."""
    coef_names_ = Fitted[Result](lambda fit: fit.coef_names)
    """A name for each coefficient."""
    coef_labels_ = Fitted[Result](lambda fit: fit.recipe.coding.labels)
    """The same for a reader, such as "differ: 2 vs 1"."""
    feature_names_in_ = Fitted[Result](lambda fit: fit.feature_names_in)
    """The columns that a frame must have, if they had names."""
    variables_ = Fitted[Result](lambda fit: fit.recipe.variables)
    """The named columns on which a curve depends: the covariates', and then the strata's."""
    n_features_in_ = Fitted[Result](lambda fit: fit.n_features_in)
    """How many columns the model reads."""
    n_samples_ = Fitted[Result](lambda fit: fit.setting.n_samples)
    """The rows that counted: complete, and of positive weight."""
    n_subjects_ = Fitted[Result](lambda fit: fit.setting.n_subjects)
    """The subjects that those rows belong to; `None` without `subject_id`."""
    first_entry_ = Fitted[Result](lambda fit: fit.setting.first_entry)
    """When the first row came to be at risk, which is 0 without `start`; `None` if `start` stayed on a device."""
    n_events_ = Fitted[Result](lambda fit: fit.n_events)
    """The events among them, unweighted."""
    n_dropped_ = Fitted[Result](lambda fit: fit.setting.n_dropped)
    """The rows dropped for a missing value."""
    log_likelihood_ = Fitted[Result](lambda fit: fit.log_likelihood)
    """At the estimate, without any penalty."""
    converged_ = Fitted[Result](lambda fit: fit.convergence.converged)
    """Whether the optimality conditions hold."""
    n_iter_ = Fitted[Result](lambda fit: fit.convergence.n_iter)
    """The solver's steps."""
    final_kkt_normalized_ = Fitted[Result](lambda fit: fit.convergence.final_kkt_normalized)
    """The largest score over its standard scale, which `tol` bounds."""
    termination_reason_ = Fitted[Result](lambda fit: fit.convergence.termination_reason)
    """One of "kkt_converged", "line_search_failed" and "stalled_with_large_kkt"."""
    optimization_stop_reason_ = Fitted[Result](lambda fit: fit.convergence.optimization_stop_reason)
    """The raw cause, such as "max_iter" or "separation"."""
    effective_device_ = Fitted[Result](lambda fit: fit.setting.device)
    """Where the model predicts."""
    full_host_transfer_performed_ = Fitted[Result](lambda fit: fit.setting.full_host_transfer_performed)
    """Whether data on a device was brought to the host."""

    __sklearn_is_fitted__ = is_fitted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_options(self) -> None:
        check_number("tol", self.tol)
        check_number("max_iter", self.max_iter)

    @abc.abstractmethod
    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> Result:
        """Runs on the setting's device, in float64."""

    @abc.abstractmethod
    def _score(self, cohort: Cohort) -> float:
        """Higher is better."""

    def _check_arguments(self, arguments: dict[str, Any]) -> None:
        check_names(arguments, {*DATA_ARGUMENTS, *self._extra_arguments})

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        return read_cohort(arguments, recipe)

    def _shards(self, X: Any) -> Shards | None:
        """The devices to split the rows over, for the models that can."""
        return None

    def _read(self, X: Any, time: Any, event: Any, arguments: dict[str, Any]) -> tuple[Cohort, Setting]:
        check_concrete(f"{type(self).__name__}.fit", self._pure_function, (X, time, event, arguments))
        self._check_options()
        self._check_arguments(arguments)
        location = Location.of(X)
        with computing_on(self._device(location)):
            given = gather(X, time=time, event=event, **arguments)
            cohort = self._read_cohort(
                dataclasses.replace(given, shards=self._shards(X), takes_flexible_terms=self._takes_flexible_terms)
            )
        device = self._device(location, cohort)
        return cohort, Setting.of(cohort, location, device, [X, time, event, *arguments.values()])

    def _device(self, location: Location, cohort: Cohort | None = None) -> str:
        """Where to read the data, or once it is a `cohort`, where to fit."""
        sizes = () if cohort is None else (self._parallel_work(cohort), cohort.n_rows)
        return choose_device(self.device, location, *sizes)

    def _parallel_work(self, cohort: Cohort) -> int:
        """The numbers whose products a GPU would take over. Those of a sparse X stay on the host."""
        return 0 if is_sparse(cohort.X) else cohort.n_rows * len(cohort.names)

    def fit(
        self,
        X: Covariates = None,
        time: PerRowLike = None,
        event: PerRowLike = None,
        *,
        y: ArrayLike | None = None,
        start: PerRowLike = None,
        entry: PerRowLike = None,
        strata: PerRowLike = None,
        subject_id: PerRowLike = None,
        cluster: PerRowLike = None,
        sample_weight: PerRowLike = None,
        offset: PerRowLike = None,
        init_coef: ArrayLike | None = None,
        formula: str | None = None,
        data: Any = None,
        **more: Any,
    ) -> Self:
        """Fit to `X, time, event`, to `X, y`, or to `formula` and `data`.

        With `data`, any per-row argument may be a column name, and X a list of them.

        Args:
            X: (n, p) numbers, as an array or a pandas or polars frame.
            time, event: (n,) when each row ends, and 1 or True if it ends in an event.
            y: in place of those, the columns (time, event), or scikit-survival's structured array.
            start, entry: (n,) two names for when each row begins. A row is at risk over (start, time].
            strata: (n,) labels of the groups that have baseline hazards of their own.
            subject_id: (n,) labels that join the rows of one subject.
            cluster: (n,) labels of the independent units, for robust errors.
            sample_weight: (n,) case weights. A weight of 0 deletes the row.
            offset: (n,) a fixed term of the linear predictor.
            init_coef: where the solver starts, in the shape of `coef_`.
            formula: such as "Surv(time, status == 2) ~ age + C(arm) + strata(site)". Rows with missing values are
                dropped. A formula is Python code, so it must come from someone you trust.
            data: a pandas or polars frame. With a formula it may come as `X`, as it does in a pipeline.
            more: per-row arguments that only some models have, such as `upper`.

        Returns:
            This estimator, fitted.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> print(hazax.CoxPH().fit(X, time, event).coef_.round(3))
            [0.642]
        """
        forget_fit(self)
        # Spelled out above, since scikit-learn routes metadata by the signature.
        cohort, setting = self._read(X, time, event, {k: v for k, v in locals().items() if k in DATA_ARGUMENTS} | more)
        with computing_on(setting.effective_device):
            result = self._fit(cohort, setting, None if init_coef is None else np.asarray(take_in(init_coef)))
        for message in result.warnings:
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self._result = result
        return self

    def _judged_on(
        self, X: Any, time: Any, event: Any, arguments: dict[str, Any], needed: Any, whole: bool = False
    ) -> Cohort:
        """Data to judge the model on, which must have those of the `needed` arguments that the fit had."""
        check_concrete(
            type(self).__name__, "the pure functions of hazax.metrics and hazax.cox", (X, time, event, arguments)
        )
        recipe = self._result.recipe
        self._check_arguments(arguments)
        formula, data = arguments.pop("formula", None), arguments.pop("data", None)
        if formula is not None and formula != getattr(recipe.coding.formula, "text", None):
            raise ValueError("formula is not the one that the model was fitted with. Leave it out, and pass data=.")
        given = gather(X, data=data, time=time, event=event, **arguments)
        cohort = self._read_cohort(dataclasses.replace(given, shards=None if whole else self._shards(X)), recipe)
        for role in needed:
            single_stratum = role == "strata" and recipe.strata is not None and len(recipe.strata) == 1
            was_passed = role in recipe.arguments - cohort.recipe.arguments
            if recipe.had(role) and (was_passed or not cohort.values.has(role)) and not single_stratum:
                raise ValueError(f"The model was fitted with {role}, so pass `{role}=` here too.")
        return cohort

    def score(
        self,
        X: Covariates = None,
        time: PerRowLike = None,
        event: PerRowLike = None,
        *,
        y: ArrayLike | None = None,
        start: PerRowLike = None,
        entry: PerRowLike = None,
        strata: PerRowLike = None,
        subject_id: PerRowLike = None,
        cluster: PerRowLike = None,
        sample_weight: PerRowLike = None,
        offset: PerRowLike = None,
        formula: str | None = None,
        data: Any = None,
        **more: Any,
    ) -> float:
        """Judge the model on some rows, which need not be those of the fit.

        Args:
            X, time, event, y, start, entry, strata, subject_id, cluster, sample_weight, offset, formula, data, more: as
                for `fit`.

        Returns:
            Harrell's concordance; for interval-censored or Markov data, the mean log likelihood.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> model = hazax.CoxPH().fit(X, time, event)
            >>> print(round(model.score(X, time, event), 3))
            0.654
        """
        arguments = {name: value for name, value in locals().items() if name in DATA_ARGUMENTS} | more
        with computing_on(self._result.effective_device):
            return self._score(self._judged_on(X, time, event, arguments, ("strata", "offset", *self._extra_arguments)))


class WithInference(Regression):
    """The attributes of a regression that has a covariance of its coefficients."""

    covariance_ = Fitted[Result](lambda fit: fit.inference and fit.inference.covariance)
    """Of the estimates, of the kind that `cov_type_` names."""
    cov_type_ = Fitted[Result](lambda fit: fit.inference and fit.inference.cov_type)
    """The kind of covariance that was used."""
    bse_ = Fitted[Result](lambda fit: fit.inference and fit.inference.bse)
    """The standard errors of `coef_`."""
    zvalues_ = Fitted[Result](lambda fit: fit.inference and fit.inference.zvalues)
    """Each coefficient over its standard error."""
    pvalues_ = Fitted[Result](lambda fit: fit.inference and fit.inference.pvalues)
    """Two-sided, for each coefficient."""
    conf_int_ = Fitted[Result](lambda fit: fit.inference and fit.inference.conf_int)
    """The 95% limits of each coefficient."""
    wald_test_ = Fitted[Result](lambda fit: fit.inference and fit.inference.wald_test)
    """Of all the coefficients; `None` if their covariance is rank-deficient."""

    effect = effect

    def term_tests(self) -> pd.DataFrame:
        """Test each term by a joint Wald test of its coefficients; after Firth's penalty, by the likelihood ratio.

        Returns:
            A pandas frame of chisq, df and p, with a row for each term. A rank-deficient term has NaN.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> model = hazax.CoxPH().fit(X, time, event)
            >>> print(model.term_tests().round(3))
                chisq  df      p
            x0   0.96   1  0.327
        """
        return self._result.needed_inference.term_tests(self._result.recipe.coding.terms)
