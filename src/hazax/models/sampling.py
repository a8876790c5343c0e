"""Turn what happens to subjects into what a study sees: entry, censoring, rounding and padding."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax._core.arrays import is_key
from hazax._core.compiling import kernel
from hazax.models.by_row import across_rows, over_rows
from hazax.models.data import Data
from hazax.models.numerics import coupled, exponentials, normal_score, where_safe


class Course(NamedTuple):
    """The episodes that subjects would go through if they were followed for ever, as (episodes, subjects)."""

    end: Array
    """Each begins where the one before ended."""
    event: Array
    rank: Array
    """(subjects,): a standard exponential that increases with the time of the first event, for copulas."""
    states: tuple[Array, Array] | None = None
    switched: Array | None = None
    unfinished: Array | None = None
    """(subjects,): whether more episodes would follow the last."""


class Study(NamedTuple):
    """How subjects are followed. `None` stands for no censoring, independence, no delay and no rounding."""

    censoring: Any
    max_time: Any
    dependence: Any
    entry: Any
    resolution: Any


def grid_steps(time: Array, resolution: Array) -> Array:
    """Rounded up, except that a multiple of `resolution` that is out by rounding stays where it is."""
    return jnp.ceil(lax.stop_gradient(time / resolution) * (1 - 2 * jnp.finfo(time.dtype).eps))


def on_grid(time: Array, resolution: Array | None) -> Array:
    if resolution is None:
        return time
    return where_safe(jnp.isfinite(time), lambda time: grid_steps(time, resolution) * resolution, time, jnp.inf)


def course_and_censoring(model: Any, key: Array, X: Array, study: Study) -> tuple[Course, Array, Array]:
    """Also gives the censoring times and the entry times."""
    keys = jax.random.split(key if key.ndim or is_key(key) else jax.random.key(key), 3)
    course = model.course(keys[0], X, study.resolution)
    censored, entry = jnp.full(len(X), jnp.inf, X.dtype), jnp.zeros(len(X), X.dtype)
    if study.censoring is not None:
        if study.dependence is None:
            draws = exponentials(keys[1], (len(X),), X.dtype)
        else:
            draws = coupled(keys[1], normal_score(course.rank), study.dependence)
        censored = study.censoring.time_at(draws, X)
    if study.entry is not None:
        entry = on_grid(study.entry.time_at(exponentials(keys[2], (len(X),), X.dtype), X), study.resolution)
    return course, censored, entry


def _previous(values: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(values[:1]), values[:-1]])


def over_subjects(function: Callable[[Any, Array, Study], Any], model: Any, X: Array, study: Study) -> Any:
    """`over_rows`, for a function of a study, whose censoring and entry may have parameters for each row too."""

    def of_rows(models: Any, rows: Any) -> Any:
        return function(models[0], rows[0], study._replace(censoring=models[1], entry=models[2], max_time=rows[1]))

    return over_rows(of_rows, (model, study.censoring, study.entry), (X, jnp.broadcast_to(study.max_time, len(X))))


@kernel
def draw(model: Any, key: Array, X: Array, study: Study) -> Data:
    """A row for each episode of each subject. Those that the study does not see are padding."""
    return over_subjects(partial(_episodes, key), model, X, study)


def _episodes(key: Array, model: Any, X: Array, study: Study) -> Data:
    course, censored, entry = course_and_censoring(model, key, X, study)
    limit = jnp.minimum(censored, study.max_time)
    end = jnp.minimum(jnp.maximum(course.end, jnp.finfo(X.dtype).tiny), limit)
    happened, exists = (course.end <= limit) & jnp.isfinite(course.end), end > _previous(end)
    if study.resolution is not None:
        # Transitions within one step of the grid take a step each, so that none is lost.
        count = jnp.cumsum(exists, axis=0).astype(X.dtype)
        own = grid_steps(end, study.resolution)
        steps = count + lax.cummax(own - count)
        end = on_grid(steps * lax.stop_gradient(study.resolution), study.resolution)
        end = jnp.where(happened & (steps > own), end, jnp.minimum(end, study.max_time))
    if course.unfinished is not None:
        end = jnp.where(course.unfinished & happened[-1], jnp.nan, end)
    entered = _previous(end)
    start = jnp.maximum(entered, entry)
    seen = exists & ~(end <= start)

    def rows(values: Any, filler: Any = 0) -> Array:
        values = jnp.broadcast_to(values, end.shape)
        return (values if filler is None else jnp.where(seen, values, jnp.asarray(filler, values.dtype))).T.ravel()

    columns = X if len(end) == 1 else jnp.repeat(X, len(end), axis=0)
    if course.switched is not None:
        columns = jnp.column_stack([columns, rows(course.switched.astype(X.dtype))])
    states: dict[str, Any] = {}
    if course.states is not None:
        origin, target = course.states
        target = jnp.where(happened & seen, target, origin)
        states = {"from_state": rows(origin, None), "to_state": rows(target, None), "entered": rows(entered)}
    numbers = across_rows(lambda like: jnp.arange(len(like), dtype=jnp.int32), limit)
    subjects, event = rows(numbers, None), rows(course.event * (happened & seen), None)
    return Data(columns, rows(end, 1), event, rows(start), subjects, rows(jnp.ones_like(end)), **states)
