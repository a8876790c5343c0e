"""Models made of other hazards: competing risks, and a cured fraction."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import softplus

from hazax._core.checks import Checker
from hazax._core.roles import AnyArray, ArrayLike, Grid, Leading
from hazax.models.base import Model, predictor
from hazax.models.data import Data
from hazax.models.fields import Holds, coefficients, holding, parameter
from hazax.models.naming import by_name
from hazax.models.numerics import exponentials, failed_share, log1mexp, unit_nodes, where_safe
from hazax.models.sampling import Course


def first_event_nodes(causes: Sequence[Model], which: int, time: Array, X: Array) -> tuple[Array, Array]:
    """Times and weights, (nodes, ..., rows), that integrate over one cause coming first by `time`.

    The nodes are spread in that cause's own probability, piece by piece between the knots, so neither the unit of time
    nor a hazard that is infinite at 0 matters.
    """
    cause, more = causes[which], (None,) * time.ndim
    knots = jnp.sort(jnp.concatenate([jnp.zeros(1, X.dtype), *(k for model in causes for k in model.knots())]))
    inner, rivals = jnp.minimum(knots[:, *more], time), [model for index, model in enumerate(causes) if index != which]
    if rivals:  # the nodes must not be wasted on times by which the other causes have taken everyone
        levels = jnp.broadcast_to(jnp.array([[1], [36]], X.dtype), (2, len(X)))
        middle, last = lax.stop_gradient(jnp.stack([model.time_at(levels, X) for model in rivals]).min(axis=0))
        time = jnp.minimum(time, last)
        inner = jnp.sort(
            jnp.minimum(jnp.concatenate([inner, jnp.broadcast_to(middle, time.shape)[None]]), time), axis=0
        )
    edges = jnp.concatenate([inner, time[None]])
    totals = jnp.minimum(cause.cumulative_at(edges, X), 1e3)
    mass = failed_share(totals[1:] - totals[:-1])
    nodes, weights = (values[:, None, *more] for values in unit_nodes(X.dtype))
    times = jnp.clip(cause.time_at(totals[:-1] - jnp.log1p(-nodes * mass), X), edges[:-1], edges[1:])
    others = sum(model.cumulative_at(times, X) for model in rivals)
    return lax.collapse(times, 0, 2), lax.collapse(weights * mass * jnp.exp(-totals[:-1] - others), 0, 2)


def first_of(causes: Sequence[Model], key: Array, X: Array) -> tuple[Array, Array, Array]:
    """A time for each cause; then the earliest, its position, and its `Course.rank`."""
    draws = exponentials(key, (len(causes), len(X)), X.dtype)
    time, which = jnp.full(len(X), jnp.inf, X.dtype), jnp.zeros(len(X), jnp.int32)
    for index, cause in enumerate(causes):
        own = cause.time_at(draws[index], X)
        time, which = jnp.where(own < time, own, time), jnp.where(own < time, index, which)
    totals = jnp.stack([cause.cumulative_at(time, X) for cause in causes])
    # Where no cause ever happens, what is left of the draws is exponential too.
    return time, which, totals.sum(axis=0) + len(causes) * jnp.where(time < jnp.inf, 0, (draws - totals).min(axis=0))


class CompetingRisks(Model):
    """One model for each cause. The first to happen is the event, numbered from 1.

    Args:
        causes: a list of models, each the hazard of one cause.

    Example:
        >>> from hazax import models
        >>> model = models.CompetingRisks([models.ProportionalHazards([], rate) for rate in (1.0, 3.0)])
        >>> print(model.hazard([1.0], [[]]).round(4))
        [[4.]]
    """

    POINTWISE = True
    causes: Sequence[Model] = holding(Holds.MODELS)

    def __post_init__(self) -> None:
        if not isinstance(self.causes, Sequence) or not self.causes:
            raise ValueError(f"causes must be a list of one or more models, not {self.causes!r}.")
        self.__dict__["causes"] = tuple(self.causes)
        super().__post_init__()

    def cumulative_at(self, time: Array, X: Array) -> Array:
        return sum((cause.cumulative_at(time, X) for cause in self.causes), jnp.zeros_like(time))

    def _log_hazards(self, time: Array, X: Array) -> list[Array]:
        return [cause.log_hazard_at(time, X) for cause in self.causes]

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return jax.nn.logsumexp(jnp.stack(self._log_hazards(time, X)), axis=0)

    def at_exit(self, data: Data) -> tuple[Array, Array]:
        own = [data.event == k + 1 for k in range(len(self.causes))]
        return jnp.select(own, self._log_hazards(data.time, data.X)), self.cumulative_at(data.time, data.X)

    def check_outcome(self, data: Data, checker: Checker) -> None:
        self.check(checker, data.X.shape[1])
        checker.causes(data.event, len(self.causes))
        if data.upper is not None:
            raise ValueError("Competing risks take exact and right-censored times only. Leave `upper` out.")

    def course(self, key: Array, X: Array, resolution: Array | None) -> Course:
        time, which, rank = first_of(self.causes, key, X)
        return Course(time[None], which[None] + 1, rank)

    def incidence_at(self, time: Array, X: Array) -> Array:
        def at(time: Array) -> Array:
            return jnp.stack([first_event_nodes(self.causes, k, time, X)[1].sum(0) for k in range(len(self.causes))], 1)

        return lax.map(at, time)

    @by_name
    def cumulative_incidence(self, times: Grid[ArrayLike], X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute the probability of each cause having come first, by quadrature.

        Args:
            times: (T,) in any order.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n, T, causes) probabilities.

        Example:
            >>> from hazax import models
            >>> model = models.CompetingRisks([models.ProportionalHazards([], rate) for rate in (1.0, 3.0)])
            >>> print(model.cumulative_incidence([10.0], [[]]).round(4))
            [[[0.25 0.75]]]
        """
        return self.curves("incidence_at", times, X, len(self.causes))


class MixtureCure(Model):
    """Uncured with probability logistic(incidence_intercept + xγ), and then following `latency`.

    Args:
        latency: the model of the time for those who are not cured.
        incidence_beta: (p,) γ. An empty list ignores X.
        incidence_intercept: the log odds of being uncured at x = 0.

    Example:
        >>> from hazax import models
        >>> model = models.MixtureCure(models.ProportionalHazards([0.0]), incidence_beta=[1.0])
        >>> print(model.survival([100.0], [[0.0]]).round(4))
        [[0.5]]

    References:
        Farewell (1982), Biometrics 38, 1041–1046.
    """

    POINTWISE = True
    latency: Model = holding(Holds.MODELS)
    incidence_beta: AnyArray = coefficients(takes_offset=False)
    incidence_intercept: AnyArray = parameter(default=0.0, intercept_of="incidence_beta")

    def _log_shares(self, X: Array) -> tuple[Array, Array]:
        """Of the uncured, and of the cured."""
        logit = self.incidence_intercept + predictor(self.incidence_beta, X)
        return -softplus(-logit), -softplus(logit)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        (uncured, cured), latent = self._log_shares(X), jnp.minimum(self.latency.cumulative_at(time, X), 1e30)
        failed = jnp.exp(uncured) * failed_share(latent)
        return -where_safe(failed < 0.5, jnp.log1p, -failed, jnp.logaddexp(cured, uncured - latent), 0)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        uncured, cured = self._log_shares(X)
        still_uncured = -softplus(cured - uncured + self.latency.cumulative_at(time, X))
        return jnp.where(still_uncured > -jnp.inf, still_uncured + self.latency.log_hazard_at(time, X), -jnp.inf)

    def time_at(self, cumulative: Array, X: Array) -> Array:
        uncured, cured = self._log_shares(X)
        failed, room = failed_share(cumulative) * jnp.exp(-uncured), -cured - cumulative
        late = where_safe(room > 0, lambda room: cumulative + uncured - log1mexp(room), room, jnp.inf)
        return self.latency.time_at(where_safe(failed < 0.5, lambda share: -jnp.log1p(-share), failed, late, 0), X)

    @by_name
    def cure_probability(self, X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute the probability of never having the event.

        Args:
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n,) probabilities.

        Example:
            >>> from hazax import models
            >>> model = models.MixtureCure(models.ProportionalHazards([0.0]), incidence_beta=[1.0])
            >>> print(model.cure_probability([[0.0], [1.0]]).round(4))
            [0.5    0.2689]
        """
        return self.curves("cured_at", jnp.zeros(1), X)[:, 0]

    def cured_at(self, time: Array, X: Array) -> Array:
        return jnp.exp(self._log_shares(X)[1])[None]
