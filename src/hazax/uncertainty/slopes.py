"""The infinitesimal jackknife of any function of the case weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import cast, is_float, is_traced, on_host, working_dtype
from hazax._core.checks import Checker, check_same_order, check_shape
from hazax._core.inputs import nan_if_failed
from hazax._core.internals import inside_transform
from hazax._core.memory import check_fits
from hazax._core.platforms import targeting
from hazax._core.roles import AnyArray, ArrayLike
from hazax.cox.diagnostics.sandwich import checked_units
from hazax.interop.devices import target_for
from hazax.interop.exchange import Location, take_in, to_host
from hazax.uncertainty.estimate import Estimate
from hazax.uncertainty.labels import Meaning
from hazax.uncertainty.units import RowUnits, check_enough, fingerprint


def check_influences_fit(n_values: int, n_units: int) -> None:
    subject = f"The influences of {n_units:,} units on {n_values:,} values need"
    check_fits(24 * n_values * n_units, subject, "Ask for fewer values at a time.")


def _units(cluster: Any, weights: AnyArray, checker: Checker) -> RowUnits:
    """Traced labels get a unit for each row, of which the spare ones are empty."""
    if cluster is None:
        return RowUnits(None, len(weights))
    if is_traced(cluster):
        return RowUnits(checked_units(cluster, len(weights), checker).codes, len(weights))
    from hazax.data.columns import codes_of_rows  # this loads pandas

    labels = cluster if Location.of(cluster).library == "numpy" else to_host(cluster)
    codes = check_shape("cluster", codes_of_rows("cluster", labels, None), len(weights))
    return RowUnits(codes, int(codes.max()) + 1)


def _differentiated(statistic: Callable[[AnyArray], Any], weights: AnyArray, cluster: Any, time: Any) -> Estimate:
    checker, weights = Checker(), check_shape("weights", take_in(weights))
    weights = cast(weights, working_dtype(weights))
    checker.weights(weights)
    units = _units(cluster, weights, checker)
    check_enough(units.size)

    def as_array(weights: AnyArray) -> AnyArray:
        value = statistic(weights)
        if not isinstance(value, jax.Array | np.ndarray | np.floating) or not is_float(value):
            raise TypeError(
                f"statistic must return one array of floats, not {type(value).__name__} {getattr(value, 'dtype', '')}. "
                "Pick a field of a result, such as .coef, and join several with jnp.stack."
            )
        return value

    value, pullback = jax.vjp(as_array, weights)
    check_influences_fit(value.size, units.size)
    directions = np.eye(value.size, dtype=value.dtype).reshape(value.size, *value.shape)
    if inside_transform():
        influence = jax.lax.map(lambda direction: units.influence(weights, pullback(direction)[0]), directions)
        groups = units.groups(jnp.asarray(weights))
    else:
        value, weights = on_host((value, weights))
        influence = np.stack([units.influence(weights, np.asarray(pullback(one)[0])) for one in directions])
        groups = units.groups(weights)
    value, influence = nan_if_failed(
        checker.status, (value, cast(influence, value.dtype).reshape(*value.shape, units.size))
    )
    known = None if time is None else fingerprint(take_in(time), units.codes)
    return Estimate(value, influence, groups, Meaning((None,) * value.ndim, fingerprint=known))


def jackknife_of(
    statistic: Callable[[AnyArray], Any], weights: Any, cluster: Any, leader: Any, time: Any = None, **meaning: Any
) -> Estimate:
    """The estimate answers in the type of `leader`. The rows' `time` identifies the units."""
    check_same_order({"weights": weights, "cluster": cluster, "time": time})
    location = None if inside_transform() else Location.of(leader)
    if location is None:
        estimate = _differentiated(statistic, weights, cluster, time)
    else:
        with jax.enable_x64(True), targeting(target_for(location, [])):
            estimate = _differentiated(statistic, weights, cluster, time)
    return estimate._with_meaning(location=location, **meaning)


def jackknife(
    statistic: Callable[[AnyArray], AnyArray], weights: ArrayLike, *, cluster: ArrayLike | None = None
) -> Estimate:
    """Estimate any statistic of the case weights, with standard errors from the infinitesimal jackknife.

    A row's influence is its weight times the statistic's slope in that weight, and the covariance is the sum over
    units of their influences' outer products. Whatever the statistic fits on the way is allowed for. It takes one
    backward pass for each value, and works under `jit` and `vmap`.

    Args:
        statistic: a function from the (n,) weights to an array, written with `jax.numpy` and hazax's pure functions.
            Every use of the data must be weighted, means included.
        weights: (n,) sampling weights; ones if the data has none.
        cluster: (n,) labels of the independent units; rows by default. Traced labels must be integers.

    Returns:
        An `Estimate`, in the array type of `weights`.

    Example:
        >>> import hazax, numpy as np
        >>> X, risk = np.array([[1.0], [0.0], [2.0], [0.0]]), hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> coef = hazax.jackknife(lambda w: hazax.cox.fit(X, risk, weights=w).coef, np.ones(4))
        >>> print(coef.covariance.round(4))
        [[0.1854]]

    References:
        Jaeckel (1972), The Infinitesimal Jackknife, Bell Laboratories memorandum 72-1215-11.
    """
    return jackknife_of(statistic, weights, cluster, weights)
