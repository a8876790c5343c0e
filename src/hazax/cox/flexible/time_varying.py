"""The partial likelihood of x · g(t), without a row for each pair of a subject and an event time.

ℓ is the same outer function of the slots' log risk sums as ever, and its derivatives come from autodiff. Only
the sums differ.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hazax._core.arrays import expanded_ranges, padded
from hazax._core.checks import Checker
from hazax._core.memory import check_information_fits
from hazax.cox.baseline_hazard import hazard_from
from hazax.cox.design import CoxData, scores_about_mean
from hazax.cox.diagnostics.residuals import FROM_SCORES, from_attribution, from_expected, per_weight, rescaled
from hazax.cox.flexible.moving_sums import MovingSums, check_pairs, summing
from hazax.cox.flexible.time_factors import TimeFactors
from hazax.cox.likelihood import PartialLikelihood, Slopes
from hazax.cox.readout import Readout, about_centre
from hazax.optimize.controls import rounding_noise
from hazax.optimize.newton import Curvature, Problem
from hazax.optimize.remembering import remembering
from hazax.risk.building import Outcome, build
from hazax.risk.pairs import concordant_share, pair_totals, scaled_to_one
from hazax.risk.sums import take_or_fill
from hazax.risk.units import Units, outer_product

_RANKED_AT_ONCE, _MOST_RANKED = 1 << 20, 10**9  # pairs of a row and an event time


class _Point(NamedTuple):
    sums: MovingSums
    slopes: Slopes
    load: np.ndarray
    """That of the `slopes`, without padding."""
    means: np.ndarray
    """(columns, slots) of x · g(t)."""


class TimeVarying:
    """The likelihood of host data whose columns are multiplied by `factors`, which have a value for each slot."""

    def __init__(self, data: CoxData, factors: TimeFactors):
        self._data, self._factors = data, factors
        self._model = PartialLikelihood(data.risk, data.weights, data.method.efron)
        self._summing = summing(data, factors.varying)
        self._own_factors = np.stack([take_or_fill(values, data.risk.event_slot) for values in factors.values])
        self._at = remembering(self._point)

    def _own_column(self, j: int) -> np.ndarray:
        """For each event, x · g(t) at its own time."""
        return self._data.columns[j] * self._own_factors[self._factors.of_column[j]]

    def _point(self, coef: np.ndarray) -> _Point:
        factors = self._factors
        eta = self._data.linear_predictor(factors.fixed(coef))
        sums = self._summing(eta, factors.slopes(coef))
        slopes = self._model.slopes_of_logs(
            sums.logs, eta + sum(coef[j] * self._own_column(j) for j in factors.varying)
        )
        return _Point(sums, slopes, slopes.load[: len(sums.logs)], sums.means * factors.by_column)

    def log_likelihood(self, coef: np.ndarray) -> np.ndarray:
        return self._at(coef).slopes.log_likelihood

    def _second_moments(self, at: _Point) -> np.ndarray:
        values, columns = self._factors.values, self._data.columns
        members = [np.flatnonzero(self._factors.of_column == number) for number in range(len(values))]
        pairs = list(itertools.combinations_with_replacement(range(len(values)), 2))
        shares = at.sums.share_out(np.stack([at.load * values[a] * values[b] for a, b in pairs]))
        moments = np.zeros((len(columns),) * 2)
        for (a, b), share in zip(pairs, shares, strict=True):
            block = columns[members[a]] @ (columns[members[b]] * share).T
            moments[np.ix_(members[a], members[b])], moments[np.ix_(members[b], members[a])] = block, block.T
        return moments

    def problem(self) -> Problem:
        """Minimise −ℓ."""
        data, event_weights = self._data, self._model.event_weights
        check_information_fits(len(data.columns))
        observed = np.array([event_weights @ self._own_column(j) for j in range(len(data.columns))])
        largest = abs(self._factors.by_column).max(axis=1)
        removed = event_weights.sum() * (data.centres**2).max(axis=1) * largest**2

        def value_and_gradient(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            at = self._at(coef)
            return -at.slopes.log_likelihood, at.means @ at.load - observed

        def curvature(coef: np.ndarray, _: None) -> tuple[Curvature, None]:
            at = self._at(coef)
            moments = self._second_moments(at)
            information = self._model.information_from(at.slopes, moments, at.means)
            return Curvature(*value_and_gradient(coef), information, rounding_noise(moments.diagonal(), removed)), None

        return Problem(value_and_gradient, curvature, event_weights.sum(), data.reach * largest, np.float64(0))

    def _attributions(self, coef: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each column: its values at the events, and the results of `PartialLikelihood.attribution`."""
        at, model, data = self._at(coef), self._model, self._data
        means = padded(at.means, len(at.slopes.load))
        amounts = np.stack(list(map(model.amounts_of_means(at.slopes), means)))[:, : len(at.load)]
        shares, expected = np.split(
            at.sums.share_out(np.vstack([amounts, at.load * self._factors.values])), [len(means)]
        )
        for j, event_means in enumerate(map(model.means_of_events(at.slopes), means)):
            own = self._own_column(j)
            surprise = model.event_weights * (own - take_or_fill(event_means, data.risk.event_slot))
            yield own, surprise - data.columns[j] * expected[self._factors.of_column[j]] + shares[j], event_means

    def sandwich(self, coef: np.ndarray, inverse: np.ndarray, units: Units) -> np.ndarray:
        return outer_product(inverse @ np.stack([units.totals(scores) for _, scores, _ in self._attributions(coef)]))

    def residuals(self, coef: np.ndarray, kind: str, inverse: np.ndarray | None) -> np.ndarray:
        """As `residuals_at`."""
        data, at = self._data, self._at(coef)
        if kind in FROM_SCORES:
            expected = per_weight(at.sums.share_out(at.load[None])[0], data.weights)
            return from_expected(1.0 * (data.risk.event & (data.weights > 0)), expected, kind == "deviance")
        values = np.stack([from_attribution(kind, *parts, data) for parts in self._attributions(coef)])
        return rescaled(kind, values, coef, inverse, data)

    def read_out(self, coef: np.ndarray, with_hazard: bool) -> Readout:
        """It has no `eta`, as there is no one score."""
        at, centre = self._at(coef), scores_about_mean(self._data, coef)[0]
        if not with_hazard:
            return Readout(centre, None, None)
        origins = about_centre(np.zeros_like(at.means), self._data, centre) * self._factors.by_column
        sums = at.slopes.sums
        sums = sums._replace(logs=sums.logs + padded(coef @ origins, len(sums.logs)))
        return Readout(centre, None, hazard_from(self._model, sums, at.means + origins))


def concordance(data: CoxData, factors: TimeFactors, coef: np.ndarray, subject: np.ndarray | None) -> float:
    """Harrell's C, with each pair compared by its scores at the event's time, which is ranked as a stratum."""
    risk, weights = data.risk, scaled_to_one(data.weights)
    check_pairs(int((risk.end - risk.first).sum(dtype=np.int64)), _MOST_RANKED)
    eta, slopes, z = data.linear_predictor(factors.fixed(coef)), factors.slopes(coef), data.columns[factors.varying]
    event_slots, totals = np.unique(risk.event_slot[risk.event]), np.zeros(3)
    for slots in np.array_split(event_slots, -(-len(event_slots) // max(_RANKED_AT_ONCE // risk.n_rows, 1))):
        rows, places = expanded_ranges(np.searchsorted(slots, risk.first), np.searchsorted(slots, risk.end))
        slot = slots[places]
        fails = risk.event_slot[rows] == slot
        index = build(Outcome(1 - fails, fails, None, slot), Checker())
        scores = eta[rows] + (z[:, rows] * slopes[:, slot]).sum(axis=0)
        own = (
            None if subject is None else np.unique(slot.astype(np.int64) << 32 | subject[rows], return_inverse=True)[1]
        )
        totals += pair_totals(scores, weights[rows], index, None if own is None else own.astype(np.int32))
    return float(concordant_share(totals))
