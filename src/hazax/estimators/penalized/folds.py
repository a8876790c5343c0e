"""Turn an estimator's `cv` into checked masks."""

import functools
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hazax._core.arrays import on_host, scatter
from hazax._core.memory import check_fits
from hazax.data.cohort import Cohort, PerRow
from hazax.interop.exchange import take_in


def _units(values: PerRow, roles: tuple[str, ...] = ("subject_id", "cluster")) -> np.ndarray | None:
    """Per row, the code of the smallest group that keeps each of these labels whole."""

    def joined(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        links = coo_array((np.ones(len(a), bool), (a, b + a.max() + 1)), (a.max() + b.max() + 2,) * 2)
        return connected_components(links, directed=False)[1][a]

    labels = [getattr(values, role) for role in roles if values.has(role)]
    return functools.reduce(joined, labels) if labels else None


def _automatic(count: int, cohort: Cohort, values: PerRow, random_state: Any) -> np.ndarray:
    """(folds, rows) test masks. Units are dealt back and forth, in order of their events, stratum by stratum."""
    units, strata = _units(values), np.zeros(cohort.n_rows, np.int32) if values.strata is None else values.strata
    # A matched set that is split up holds no comparison, but shared controls may chain the sets into one.
    sets = _units(values, ("subject_id", "cluster", "strata")) if cohort.has_small_strata else None
    if sets is not None and np.bincount(sets).max() * count <= cohort.n_rows:
        units = sets
    units = np.arange(cohort.n_rows) if units is None else units
    events = np.bincount(units, values.event * 1.0)
    if not 2 <= count <= len(events):
        raise ValueError(
            f"cv={count} must be at least 2 and at most {len(events)}, the number of independent rows, subjects or "
            "clusters. Change it, or pass your own folds."
        )
    check_fits(5 * count * cohort.size, f"The masks of {count:,} folds need", "Use fewer folds.")
    shuffle = np.random.default_rng(random_state).random(len(events))
    order = np.lexsort((shuffle, scatter(strata, units, len(events)), -events))
    turn = np.arange(len(events)) % (2 * count)
    return scatter(np.minimum(turn, 2 * count - 1 - turn), order, len(events))[units] == np.arange(count)[:, None]


def _splits_of(cv: Any, cohort: Cohort, values: PerRow) -> Iterable[Any]:
    """A splitter sees the caller's rows, those that were dropped too."""
    if not hasattr(cv, "split"):
        return cv
    rows = cohort.given_rows
    units, routing = _units(values), getattr(cv, "get_metadata_routing", None)
    takes_groups = units is not None if routing is None else routing().consumes("split", ["groups"])
    if takes_groups and units is None:
        raise ValueError(f"{type(cv).__name__} needs groups. Pass them as subject_id or cluster.")
    groups = scatter(units, rows, cohort.n_given) if takes_groups else None
    return cv.split(cohort.source, scatter(values.event.astype(int), rows, cohort.n_given), groups)


def _mask(name: str, indices: Any, n_rows: int) -> np.ndarray:
    indices = np.asarray(take_in(indices))
    if indices.dtype == bool and indices.shape == (n_rows,):
        indices = np.flatnonzero(indices)
    problem = None
    if not indices.size:
        problem = "are empty"
    elif indices.ndim != 1 or indices.dtype.kind not in "iuf":
        problem = f"must be a list of integers, not {indices.dtype} of shape {indices.shape}"
    elif (fractional := indices != np.floor(indices)).any():
        problem = f"must be integers, but one is {indices[fractional][0]}"
    elif (outside := (indices < 0) | (indices >= n_rows)).any():
        problem = f"are out of range: one is {indices[outside][0]}"
    elif (counts := np.bincount(indices.astype(int), minlength=n_rows)).max() > 1:
        problem = f"have a duplicate: row {counts.argmax()} is repeated"
    if problem is not None:
        raise ValueError(f"The {name} indices {problem}. Give distinct row positions from 0 to {n_rows - 1}.")
    return counts > 0


def _given(index: int, pair: Any, cohort: Cohort, subjects: np.ndarray | None) -> list[np.ndarray]:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"Fold {index} of cv is not a pair. Give each fold as (train indices, test indices).")
    sides = zip(("train", "test"), pair, strict=True)
    train, test = (_mask(f"fold {index} {side}", indices, cohort.n_given) for side, indices in sides)
    if (train & test).any():
        raise ValueError(
            f"Train and test overlap in fold {index}: both have row {(train & test).argmax()}. Make them disjoint."
        )
    rows = cohort.given_rows
    train, test = train[rows], test[rows]
    if subjects is not None and (leaked := test & np.isin(subjects, subjects[train])).any():
        raise ValueError(
            f"Fold {index} leaks a subject: row {rows[leaked.argmax()]} is in test, and its subject_id in train. "
            "Pass a count as cv, or a splitter that keeps groups whole, such as GroupKFold."
        )
    return [train, test]


def make_folds(cv: Any, cohort: Cohort, random_state: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The (folds, size) masks of the training and test rows, false beyond the cohort's rows."""
    values = on_host(cohort.values)
    if isinstance(cv, numbers.Integral):
        test = _automatic(int(cv), cohort, values, random_state)
        masks = np.stack([~test, test])
    elif isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(f"cv must be a count, a scikit-learn splitter or a list of (train, test) pairs, not {cv!r}.")
    else:
        splits = enumerate(_splits_of(cv, cohort, values))
        pairs = [_given(index, pair, cohort, values.subject_id) for index, pair in splits]
        if not pairs:
            raise ValueError("cv is empty: it has no folds. A generator is used up by one fit, so make it a list.")
        masks = np.stack(pairs, axis=1)
    train, test = np.pad(masks, [(0, 0), (0, 0), (0, size - cohort.n_rows)])
    return train, test
