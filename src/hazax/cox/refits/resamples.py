"""Fit a Cox model to many resamples of its rows."""

from hazax._core.arrays import bincount, namespace
from hazax._core.checks import Checker
from hazax._core.compiling import stepwise
from hazax._core.roles import AnyArray, Static
from hazax.cox.design import CoxData
from hazax.cox.maximum import solve
from hazax.cox.ties import TieOptions
from hazax.optimize.batching import fits_within, map_fits
from hazax.optimize.controls import Controls
from hazax.risk.building import Outcome, build


@stepwise
def fit_resamples(
    data: CoxData,
    picks: AnyArray,
    strata: AnyArray | None,
    penalty: AnyArray,
    controls: Controls,
    options: Static[TieOptions],
) -> tuple[AnyArray, AnyArray]:
    """The coefficients and status of a fit to each (resample, row) of `picks`, in which −1 is padding.

    Under Breslow's ties a resample is a vector of weights. The others count repeated rows, so each resample gets an
    index of its own, with slots as its times. So it does if `strata` are given, which replace the picked rows'.
    """
    xp, risk = namespace(data, picks), data.risk

    def reweighted(picked: AnyArray) -> CoxData:
        counts = bincount(xp.where(picked >= 0, picked, risk.n_rows), risk.n_rows)
        return data._replace(weights=data.weights * counts)

    def repeated(picked: AnyArray, labels: AnyArray | None) -> CoxData:
        if labels is None and risk.stratum is not None:
            labels = risk.stratum[picked]
        weights = xp.where((picked >= 0) & (risk.first < risk.end)[picked], data.weights[picked], 0)
        start = xp.where(weights > 0, risk.first[picked], 0) if risk.has_start else None
        outcome = Outcome(xp.maximum(risk.end[picked], 1), risk.event[picked] & (weights > 0), start, labels)
        index = build(outcome, Checker())
        method = options.method(index, weights, Checker())
        return CoxData(data.columns[:, picked], data.offset[picked], weights, index, method, data.centres, data.reach)

    def fit_one(item: tuple[AnyArray, AnyArray | None]) -> tuple[AnyArray, AnyArray]:
        sample = reweighted(item[0]) if options.ties == "breslow" and item[1] is None else repeated(*item)
        solution = solve(sample, penalty, controls)
        return solution.final.x, solution.status

    return map_fits(fit_one, (picks, strata), fits_within(options.workspace_mib, len(data.columns), picks.shape[1]))
