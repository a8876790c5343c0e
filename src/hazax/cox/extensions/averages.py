"""A Cox model's prediction, averaged over some subjects, with its slopes in everything that it reads."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import padded, scatter_max
from hazax._core.compiling import row_kernel
from hazax._core.roles import AnyArray, Static
from hazax.cox.extensions.state_probabilities import Pairs, state_path
from hazax.cox.extensions.weight_slopes import HazardFit
from hazax.cox.steps import hazard_from_logs
from hazax.nonparametric.step_function import step_coefficients
from hazax.risk.scan import lowest
from hazax.risk.sizes import row_capacity
from hazax.risk.slots import same_time_range
from hazax.risk.sums import segment_sum

_BLOCK_ROWS = 16  # their paths are held at once, for the backward pass

OF_HAZARD: dict[str, Callable[[AnyArray], AnyArray]] = {
    "survival": lambda hazard: jnp.exp(-hazard),
    "cumulative_hazard": lambda hazard: hazard,
    "incidence": lambda hazard: -jnp.expm1(-hazard),
}


class Average(NamedTuple):
    """Σ share · prediction over some subjects, and its slopes."""

    value: float
    by_jump: list[np.ndarray]
    """For each fit, in its slots' log jumps."""
    by_eta: np.ndarray
    """(fits, subjects)."""
    predictions: np.ndarray
    """Each subject's own, which is the slope in its share."""


@row_kernel
def _of_total_hazard(
    log_jumps: AnyArray,
    eta: AnyArray,
    shares: AnyArray,
    is_past: AnyArray,
    strata: tuple[AnyArray, AnyArray, AnyArray],
    quantity: Static[str],
) -> tuple[tuple[AnyArray, AnyArray], tuple[AnyArray, AnyArray]]:
    """`strata` are the slots', the subjects', and an array with room for them all."""
    of_slot, of_subject, room = strata
    nothing = lowest(eta.dtype)

    def average(log_jumps: AnyArray, eta: AnyArray) -> tuple[AnyArray, AnyArray]:
        logs = jnp.where(is_past, log_jumps, nothing)
        top = scatter_max(jnp.full(len(room), nothing), of_slot, jax.lax.stop_gradient(logs))
        totals = segment_sum(jnp.exp(logs - top[of_slot]), of_slot, len(room))
        log_hazards = top + jnp.log(jnp.where(totals > 0, totals, 1))
        predictions = OF_HAZARD[quantity](hazard_from_logs(log_hazards[of_subject, None], eta)[:, 0])
        return jnp.where(shares > 0, shares * predictions, 0).sum(), predictions

    return jax.value_and_grad(average, (0, 1), has_aux=True)(log_jumps, eta)


def average_at_time(
    fit: HazardFit, eta: np.ndarray, strata: np.ndarray, shares: np.ndarray, time: float, quantity: str
) -> Average:
    """For a `quantity` that is a function of the cumulative hazard. It takes one pass over the subjects."""
    risk, count = fit.data.risk, len(shares)
    is_past = risk.slot_time <= same_time_range(np.asarray(time), risk.slot_time)[1]
    eta, shares, strata = (padded(values, row_capacity(count)) for values in (eta, shares, strata))
    room = np.zeros(fit.data.centres.shape[1], bool)
    (value, predictions), (by_jump, by_eta) = _of_total_hazard(
        fit.log_jumps, eta, shares, is_past, (risk.slot_label, strata, room), quantity
    )
    return Average(value, [by_jump], by_eta[None, :count], predictions[:count])


@row_kernel
def _of_paths(
    log_jumps: AnyArray, etas: AnyArray, shares: AnyArray, start: AnyArray, payoffs: AnyArray, pairs: Static[Pairs]
) -> tuple[tuple[AnyArray, AnyArray], tuple[AnyArray, AnyArray]]:
    """`payoffs` multiply each entry of a `state_path`."""

    def average(log_jumps: AnyArray, etas: AnyArray) -> tuple[AnyArray, AnyArray]:
        predictions = jax.vmap(lambda eta: jnp.sum(payoffs * state_path(log_jumps, eta, start, pairs)), 1)(etas)
        return jnp.sum(shares * predictions), predictions

    return jax.value_and_grad(average, (0, 1), has_aux=True)(log_jumps, etas)


class Process(NamedTuple):
    """The fits of some transitions, and where a subject starts."""

    fits: list[HazardFit]
    pairs: Pairs
    start: np.ndarray

    def average(
        self, etas: np.ndarray, strata: np.ndarray, shares: np.ndarray, time: float, payoff: np.ndarray, is_area: bool
    ) -> Average:
        """Of `payoff` times the state probabilities, at `time` or summed up to it. It costs subjects × event times."""
        value, by_jump = 0.0, [np.zeros_like(fit.log_jumps) for fit in self.fits]
        by_eta, predictions = np.zeros_like(etas), np.zeros_like(shares)
        for stratum in np.unique(strata):
            slots, times, steps = self._steps(stratum)
            jumps = np.full((len(self.fits), row_capacity(len(times))), -np.inf)
            for k, fit in enumerate(self.fits):
                jumps[k, steps[k]] = fit.log_jumps[slots[k]]
            payoffs = np.outer(padded(step_coefficients(times, time, is_area), jumps.shape[1] + 1), payoff)
            members = np.flatnonzero(strata == stratum)
            size = 1 if len(shares) == 1 else _BLOCK_ROWS
            for rows in np.split(members, range(size, len(members), size)):
                block = etas[:, np.resize(rows, size)], padded(shares[rows], size)
                (part, own), (in_jumps, in_etas) = _of_paths(jumps, *block, self.start, payoffs, self.pairs)
                value += part
                by_eta[:, rows], predictions[rows] = in_etas[:, : len(rows)], own[: len(rows)]
                for k, slopes in enumerate(by_jump):
                    slopes[slots[k]] += in_jumps[k, steps[k]]
        return Average(value, by_jump, by_eta, predictions)

    def _steps(self, stratum: int) -> tuple[list[np.ndarray], np.ndarray, list[np.ndarray]]:
        """Each fit's slots that have events in a stratum, all their times, and each slot's position among those."""
        slots = [
            np.flatnonzero((fit.data.risk.slot_label == stratum) & (fit.log_jumps > lowest(np.float64)))
            for fit in self.fits
        ]
        own_times = [fit.data.risk.slot_time[own] for fit, own in zip(self.fits, slots, strict=True)]
        times = np.unique(np.concatenate(own_times))
        return slots, times, [np.searchsorted(times, own) for own in own_times]
