"""A covariate that switches on during follow-up."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from hazax._core.arrays import bincount, stop_gradient
from hazax._core.checks import Checker
from hazax._core.numerics.sorting import ranks_below
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.models.base import Model
from hazax.models.by_row import across_rows
from hazax.models.data import Data
from hazax.models.fields import Holds, holding, parameter
from hazax.models.numerics import (
    coupled,
    drawn,
    exponentials,
    independent_part,
    normal_hazard,
    normal_score,
    unit_nodes,
    where_safe,
)
from hazax.models.sampling import Course, on_grid


def _normal_scores(quantiles: Array) -> Array:
    limit = 1 - jnp.finfo(quantiles.dtype).eps
    return 2**0.5 * lax.erf_inv(jnp.clip(2 * quantiles - 1, -limit, limit))


class SwitchingCovariate(Model):
    """`model`, with its hazard multiplied by exp(effect) from a time drawn from `switch`.

    That time has a Gaussian copula with the rank of the first column among the rows of X. A sample has a row before the
    switch and one after, and the new covariate as its last column. The true curves average over the switch, so they
    take X without it.

    Args:
        model: the hazard before the switch.
        effect: the log hazard ratio after it.
        switch: any model of the time of the switch.
        correlation: of the copula.

    Example:
        >>> from hazax import models
        >>> model = models.ProportionalHazards([0.5], rate=2.0)
        >>> switching = models.SwitchingCovariate(model, -0.7, models.UniformCensoring(1.0))
        >>> print(switching.sample(0, [[0.0], [1.0], [2.0]]).X.shape)
        (6, 2)
    """

    model: Model = holding(Holds.MODELS)
    effect: AnyArray = parameter()
    switch: Model = holding(Holds.MODELS)
    correlation: AnyArray = parameter(default=0.0, domain="correlation")

    def column_names(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return None if names is None else (*names, "switched")

    def _quantile_range(self, X: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The share of rows below each one's first covariate, and the share tied with it."""
        if not X.size:
            return jnp.zeros(len(X), X.dtype), jnp.ones(len(X), X.dtype)

        def of_all(column: Array) -> Array:
            below = ranks_below(column)
            return jnp.stack([below, bincount(below, len(column))[below]]).astype(X.dtype) / len(column)

        below, tied = across_rows(of_all, stop_gradient(X[:, 0]))
        return below, tied

    def course(self, key: Array, X: Array, resolution: Array | None) -> Course:
        (below, tied), keys = self._quantile_range(X), jax.random.split(key, 3)
        draws = exponentials(keys[0], (len(X),), X.dtype)
        score = _normal_scores(below + tied * drawn(jax.random.uniform, keys[1], tied.shape, X.dtype))
        # On a grid it switches at a grid point, so that every row has one value of the covariate.
        switch = on_grid(self.switch.time_at(coupled(keys[2], score, self.correlation), X), resolution)
        before = jnp.minimum(self.model.cumulative_at(switch, X), draws)
        time = self.model.time_at(before + (draws - before) * jnp.exp(-self.effect), X)
        event = jnp.stack([time <= switch, jnp.ones(len(X), bool)])
        return Course(jnp.stack([jnp.minimum(time, switch), time]), event, draws, switched=jnp.array([[0], [1]]))

    def cumulative_at(self, time: Array, X: Array) -> Array:
        (below, tied), spread = self._quantile_range(X), independent_part(self.correlation)
        total = self.model.cumulative_at(time, X)
        limit = normal_score(jnp.clip(self.switch.cumulative_at(time, X), 1e-30, 80))
        nodes, weights = (values[:, *(None,) * time.ndim] for values in unit_nodes(X.dtype, 1 / 8))

        def add_rank(survival: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
            centre = self.correlation * _normal_scores(below + tied * node[0])
            has_switched = ndtr((limit - centre) / spread)
            switch = self.switch.time_at(normal_hazard(centre + spread * _normal_scores(nodes * has_switched)), X)
            before = jnp.minimum(self.model.cumulative_at(switch, X), total)
            after = jnp.sum(weights * jnp.exp(-before - jnp.exp(self.effect) * (total - before)), axis=0)
            return survival + node[1] * (ndtr((centre - limit) / spread) * jnp.exp(-total) + has_switched * after), None

        survival = lax.scan(jax.checkpoint(add_rank), jnp.zeros_like(total), unit_nodes(X.dtype, 1 / 4))[0]
        return where_safe(total < jnp.inf, lambda share: -jnp.log(share), survival, jnp.inf)

    def check_outcome(self, data: Data, checker: Checker) -> None:
        self.check(checker, data.X.shape[1] - 1)
        checker.events(data.event)
        last, rule, remedy = data.X[:, -1], "must be 0 or 1", "It says whether the covariate has switched on."
        checker.require((last == 0) | (last == 1), last, "The last column of X", rule, remedy, Status.BAD_COVARIATES)
        if data.upper is not None:
            raise ValueError("A switching covariate takes exact and right-censored times only. Leave `upper` out.")

    def row_likelihood(self, data: Data) -> Array:
        """Given the switch."""
        plain, log_ratio = dataclasses.replace(data, X=data.X[:, :-1]), self.effect * data.X[:, -1]
        no_event = self.model.row_likelihood(dataclasses.replace(plain, event=jnp.zeros_like(data.event)))
        return self.model.row_likelihood(plain) + jnp.expm1(log_ratio) * no_event + log_ratio * (data.event != 0)
