"""The rules for the arguments of a sample."""

from typing import Any

import jax
import numpy as np

from hazax._core.arrays import cast, concrete_value, is_float, is_key, is_traced, namespace
from hazax._core.checks import Checker, check_shape
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.by_row import check_rows
from hazax.models.data import Data
from hazax.models.fields import Parameter, Pytree, check_parameter
from hazax.models.sampling import Study


def check_model(name: str, value: Any) -> None:
    if isinstance(value, type) or not hasattr(value, "cumulative_at"):
        raise TypeError(f"{name} must be a model, such as models.ExponentialCensoring(2.0), not {value!r}.")


def in_precision(tree: Any, dtype: Any) -> Any:
    """A model's integers and keys stay as they are."""

    def converted(values: Any) -> Any:
        if isinstance(values, Pytree):
            return jax.tree.map(
                lambda leaf: converted(leaf) if is_float(namespace(leaf).asarray(leaf)) else leaf, values
            )
        return cast(namespace(values).asarray(values), dtype)

    return jax.tree.map(converted, tree, is_leaf=lambda part: isinstance(part, Pytree))


def checked_key(key: AnyArray) -> AnyArray:
    is_raw = key.shape == (2,) and key.dtype == np.uint32
    if not (is_raw or (key.shape == () and (is_key(key) or key.dtype.kind in "iu"))):
        raise TypeError(f"key must be one JAX key or one integer seed, not {key!r}. Use jax.vmap for many.")
    return key


def checked_study(study: Study, X: AnyArray, checker: Checker) -> Study:
    study = jax.tree.map(lambda leaf: leaf if is_key(leaf) else take_in(leaf), study)
    for name in ("censoring", "entry"):
        if (model := getattr(study, name)) is not None:
            model.check(checker, X.shape[1])
            check_rows(model, len(X), checker)
    check_parameter("dependence", study.dependence, Parameter("correlation"), checker)
    if study.resolution is not None:
        check_parameter("resolution", study.resolution, Parameter("positive"), checker)
    limit = check_shape("max_time", study.max_time, len(X)) if study.max_time.ndim else study.max_time
    rule, remedy = "must be positive", "Use inf for none."
    checker.require(limit > 0, concrete_value(limit), "max_time", rule, remedy, Status.BAD_PARAMETER)
    is_independent = not is_traced(study.dependence) and study.dependence == 0
    if study.censoring is None and not is_independent:
        raise ValueError("dependence needs a censoring time to depend on. Pass `censoring`, or leave it out.")
    study = study._replace(max_time=limit, dependence=None if is_independent else study.dependence)
    return in_precision(study, X.dtype)


def finished(data: Data) -> Data:
    if data.from_state is not None and not is_traced(data) and np.isnan(take_in(data.time)).any():
        raise ValueError(
            "Some subjects make more transitions than there are rows for. Raise the MultiState's max_transitions, "
            "or end follow-up sooner with max_time or censoring."
        )
    return data
