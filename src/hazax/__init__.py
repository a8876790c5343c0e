"""Fast, differentiable survival analysis on JAX."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from hazax import cox
from hazax.errors import CoxFitNumericalError, ModelFileError, Status, TooLargeError
from hazax.indexing import risk_sets
from hazax.interop.partition import shard_rows
from hazax.risk.index import RiskSets

if TYPE_CHECKING:
    from hazax import metrics, models
    from hazax.data.episodes import merge_changes, split_episodes
    from hazax.estimators.comparison import compare
    from hazax.estimators.coxph import CoxPH
    from hazax.estimators.fine_gray import FineGray
    from hazax.estimators.frailty import CoxFrailty
    from hazax.estimators.logrank import logrank_test
    from hazax.estimators.markov import MarkovRegression
    from hazax.estimators.multistate_cox import MultiStateCox
    from hazax.estimators.nonparametric import AalenJohansen, KaplanMeier, NelsonAalen
    from hazax.estimators.parametric import AFTRegression, MixtureCureRegression, PiecewiseExponentialRegression
    from hazax.estimators.penalized import PenalizedCoxPH, PenalizedCoxPHCV
    from hazax.estimators.ridge_cv import CoxPHCV
    from hazax.saving.files import load, save

__version__ = "0.1.0"
__all__ = [
    "AFTRegression",
    "AalenJohansen",
    "CoxFitNumericalError",
    "CoxFrailty",
    "CoxPH",
    "CoxPHCV",
    "FineGray",
    "KaplanMeier",
    "MarkovRegression",
    "MixtureCureRegression",
    "ModelFileError",
    "MultiStateCox",
    "NelsonAalen",
    "PenalizedCoxPH",
    "PenalizedCoxPHCV",
    "PiecewiseExponentialRegression",
    "RiskSets",
    "Status",
    "TooLargeError",
    "compare",
    "cox",
    "load",
    "logrank_test",
    "merge_changes",
    "metrics",
    "models",
    "risk_sets",
    "save",
    "shard_rows",
    "split_episodes",
]

# JAX would take 75% of a GPU at its first operation, leaving little for Torch or CuPy. It reads this only then.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# These load pandas or scikit-learn, which users of the pure functions should not wait for.
_ON_DEMAND = {
    "CoxPH": "hazax.estimators.coxph",
    "CoxPHCV": "hazax.estimators.ridge_cv",
    "AFTRegression": "hazax.estimators.parametric",
    "MarkovRegression": "hazax.estimators.markov",
    "MixtureCureRegression": "hazax.estimators.parametric",
    "PiecewiseExponentialRegression": "hazax.estimators.parametric",
    "PenalizedCoxPH": "hazax.estimators.penalized",
    "PenalizedCoxPHCV": "hazax.estimators.penalized",
    "AalenJohansen": "hazax.estimators.nonparametric",
    "KaplanMeier": "hazax.estimators.nonparametric",
    "NelsonAalen": "hazax.estimators.nonparametric",
    "CoxFrailty": "hazax.estimators.frailty",
    "FineGray": "hazax.estimators.fine_gray",
    "MultiStateCox": "hazax.estimators.multistate_cox",
    "logrank_test": "hazax.estimators.logrank",
    "save": "hazax.saving.files",
    "load": "hazax.saving.files",
    "compare": "hazax.estimators.comparison",
    "merge_changes": "hazax.data.episodes",
    "split_episodes": "hazax.data.episodes",
}


def __getattr__(name: str) -> Any:
    if name in ("metrics", "models", "plot"):  # Matplotlib is an extra, so `__all__` leaves `plot` out
        return importlib.import_module(f"hazax.{name}")
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'hazax' has no attribute {name!r}")
    return getattr(importlib.import_module(_ON_DEMAND[name]), name)


def __dir__() -> list[str]:
    return __all__
