"""What a fit keeps. None of it is a training row."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import namespace
from hazax._core.numerics.significance import ChiSquareTest
from hazax._core.roles import AnyArray
from hazax.cox.baseline_hazard import Baseline, Uncertainty
from hazax.cox.flexible.smoothing import penalty_vector
from hazax.cox.ties import TieOptions
from hazax.data.arguments import Covariates
from hazax.data.cohort import Cohort, Recipe
from hazax.data.states import Transition
from hazax.data.subjects import Subjects, read_subjects
from hazax.errors import CoxFitNumericalError, Status
from hazax.estimators.base import check_concrete
from hazax.estimators.inference import Inference
from hazax.interop.devices import device_on_this_machine
from hazax.interop.exchange import Location


def checked_exp(logs: AnyArray, what: str, remedy: str) -> np.ndarray:
    """exp, refusing to return 0 or infinity in place of a number."""
    xp, limits = namespace(logs), np.finfo(np.float64)
    outside = ~((logs >= math.log(limits.tiny)) & (logs <= math.log(limits.max)))
    if outside.any():
        first, logs = int(outside.argmax()), logs.ravel()
        raise CoxFitNumericalError(
            f"The hazard ratio of {what} {first} is exp({float(logs[first]):.6g}), which "
            f"{'overflows' if logs[first] > 0 else 'underflows'} float64. {remedy}"
        )
    return xp.exp(logs)


class Convergence(NamedTuple):
    status: Status
    n_iter: int
    final_kkt_inf: float | None
    final_kkt_normalized: float
    warning: str | None

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def optimization_stop_reason(self) -> str:
        return "kkt_converged" if self.converged else self.status.name.lower()

    @property
    def termination_reason(self) -> str:
        direct = self.status in (Status.CONVERGED, Status.LINE_SEARCH_FAILED)
        return self.optimization_stop_reason if direct else "stalled_with_large_kkt"


class Selection(NamedTuple):
    chosen: float
    best_score: float
    cv_results: dict[str, Any]
    warning: str | None
    refit: Any
    """The unfitted estimator that has the chosen penalty."""


class Spline(NamedTuple):
    """What was found for one `pspline` term."""

    df: float
    penalty: float
    nonlinearity: ChiSquareTest | None


class Curves(NamedTuple):
    """The baseline at the result's `centre`."""

    baseline: Baseline
    uncertainty: Uncertainty | None

    @property
    def event_times(self) -> np.ndarray:
        return np.unique(self.baseline.time)


class Setting(NamedTuple):
    """What a fit's data looked like, where it came from, and where it was fitted."""

    recipe: Recipe
    location: Location
    effective_device: str
    full_host_transfer_performed: bool
    n_samples: int
    n_dropped: int
    n_subjects: int | None = None
    """If `subject_id` was given."""
    first_entry: float | None = 0.0
    """When the first row came to be at risk; `None` if the starts were on a device."""

    @classmethod
    def of(cls, cohort: Cohort, location: Location, device: str, given: Iterable[Any]) -> "Setting":
        """`given` are the arguments as the caller passed them."""
        is_fetched = device == "cpu" and any(Location.of(values).platform != "cpu" for values in given)
        setting = cls(cohort.recipe, location, device, is_fetched and not cohort.shards, 0, len(cohort.dropped))
        return setting.for_rows(cohort)

    def for_rows(self, cohort: Cohort) -> "Setting":
        """With the counts of `cohort`, which may be a part of the data."""
        subjects, start = cohort.values.subject_id, cohort.values.start
        # What is on a device is not read, which would compile a program for each number of rows.
        n_subjects = None
        if subjects is not None:
            n_subjects = int(subjects.max()) + 1 if namespace(subjects) is np else len(cohort.levels.subject_id)
        first_entry = 0.0 if start is None else float(start.min()) if namespace(start) is np else None
        return self._replace(n_samples=cohort.n_rows, n_subjects=n_subjects, first_entry=first_entry)

    @property
    def device(self) -> str:
        """Where the model predicts: where it was fitted, if this machine has that device."""
        return device_on_this_machine(self.effective_device)

    def handed_out(self, value: Any) -> Any:
        """A copy, with arrays of numbers in the caller's type."""
        if isinstance(value, dict):
            return {key: self.handed_out(part) for key, part in value.items()}
        if not isinstance(value, np.ndarray) or value.dtype == object:
            return copy.deepcopy(value)
        with jax.enable_x64(True):
            return self.location.on_this_machine().receive(value.copy())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """What every regression keeps."""

    setting: Setting
    n_events: int
    coef: np.ndarray
    log_likelihood: float
    convergence: Convergence
    used: np.ndarray | None = None
    """The columns that predictions need, if they are only those with nonzero coefficients."""
    inference: Inference | None = None
    selection: Selection | None = None
    """How the penalty was chosen, if it was."""

    pure_predictions: ClassVar[str] = "X @ coef_, with hazax.cox.baseline and hazax.cox.survival for curves"
    """What to use in place of its predictions under a transform."""

    @property
    def recipe(self) -> Recipe:
        return self.setting.recipe

    @property
    def effective_device(self) -> str:
        return self.setting.device

    @property
    def needed_selection(self) -> Selection:
        assert self.selection is not None
        return self.selection

    def subjects(self, X: Covariates, **per_row: Any) -> Subjects:
        """Rows to predict for, on the model's device."""
        check_concrete(
            "An estimator's prediction", self.pure_predictions, (X, per_row), compiles=per_row.get("required", True)
        )
        return read_subjects(X, self.recipe, self.effective_device, self.used, **per_row)

    @property
    def warnings(self) -> list[str]:
        return [part.warning for part in (self.selection, self.convergence) if part is not None and part.warning]

    @property
    def risk_coef(self) -> np.ndarray:
        """For the `used` columns, coefficients by which a higher score means an earlier event."""
        return self.coef if self.used is None else self.coef[self.used]

    @property
    def needed_inference(self) -> Inference:
        if self.inference is None:
            raise RuntimeError("This needs the covariance. Refit with compute_inference=True.")
        return self.inference

    @property
    def hazard_ratios(self) -> np.ndarray:
        return checked_exp(self.coef, "coefficient", "Read coef_ instead, or rescale that column.")

    @property
    def coef_names(self) -> list[str]:
        return self.recipe.coding.names

    @property
    def feature_names_in(self) -> np.ndarray:
        names = self.recipe.coding.inputs
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after a fit to columns that have names.")
        return np.array(names, object)

    @property
    def n_features_in(self) -> int:
        return len(self.recipe.coding.inputs or self.coef_names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CoxResult(Result):
    ties: str
    penalty: float
    workspace_mib: float
    centre: np.ndarray
    """The `used` covariates at which the baseline is taken. Far from 0, X @ coef alone would lose digits."""
    concordance_index: float | None
    curves: Curves | None
    fingerprint: tuple[int, ...] = ()
    """Tells whether two fits had the same outcomes."""
    transition: Transition | None = None
    """The move, if this is one part of a multi-state model."""
    firth: bool = False
    splines: dict[str, Spline] = dataclasses.field(default_factory=dict)

    @property
    def is_penalised(self) -> bool:
        return bool(self.penalty or self.firth or self.splines)

    @property
    def quadratic_penalty(self) -> np.ndarray:
        """The ridge penalty, or with splines one for each column."""
        if not self.splines:
            return np.asarray(self.penalty)
        columns = [self.recipe.coding.terms[name] for name in self.splines]
        return penalty_vector(self.penalty, columns, [one.penalty for one in self.splines.values()], len(self.coef))

    def check_is_proportional(self, what: str, remedy: str) -> None:
        if self.recipe.coding.varies_with_time:
            raise ValueError(f"A model with tt() has no {what}, as its hazard ratios change with time. {remedy}")

    def check_can_refit(self, method: str) -> None:
        """For a method that refits the plain likelihood, or differentiates that fit."""
        if self.firth or self.recipe.coding.varies_with_time:
            kind = "firth=True" if self.firth else "tt()"
            raise ValueError(f"{method} does not take a model with {kind}. Use effect, or predict_survival_interval.")

    @property
    def tie_options(self) -> TieOptions:
        return TieOptions(self.ties, workspace_mib=self.workspace_mib)

    @property
    def needed_curves(self) -> Curves:
        if self.curves is None:
            raise RuntimeError("Curves need the baseline hazard. Refit with compute_inference=True.")
        return self.curves

    @property
    def has_curve_limits(self) -> bool:
        return self.curves is not None and self.curves.uncertainty is not None

    @property
    def aic(self) -> float | None:
        return None if self.is_penalised else 2 * len(self.coef) - 2 * self.log_likelihood

    @property
    def bic(self) -> float | None:
        return None if self.is_penalised else math.log(self.n_events) * len(self.coef) - 2 * self.log_likelihood


def other_rows_error(n_fitted: int, n_rows: int) -> ValueError:
    return ValueError(
        f"This holds only on the {n_fitted} rows that the model was fitted to, but these {n_rows} are "
        "other rows, or have other values. Pass the data of the fit. To judge the model on other data, use "
        "score, hazax.metrics, or the pure functions in hazax.cox."
    )


def check_same_fit(result: Result, cohort: Cohort, log_likelihood: Callable[[], AnyArray]) -> None:
    """Any other outcome, covariate, weight or stratum shows in the likelihood, and is refused."""
    n_fitted = result.setting.n_samples
    value = float(log_likelihood()) if cohort.n_rows == n_fitted else math.nan
    if not math.isclose(value, result.log_likelihood, rel_tol=1e-9, abs_tol=1e-5):
        raise other_rows_error(n_fitted, cohort.n_rows)
