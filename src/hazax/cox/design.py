"""The design as the likelihood wants it: by column, centred, and zero in the rows that take no part."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hazax.cox.rows import Rows
from hazax.linalg import dot, map_columns
from hazax.risk.sums import add_up


class Design(NamedTuple):
    columns: Array
    """(columns, rows)."""
    offset: Array
    reach: Array
    """Per column, its largest centred magnitude."""
    removed: Array
    """Per column, the sum of squares over the events that centring took away."""

    def linear_predictor(self, coef: Array) -> Array:
        return dot(coef, self.columns) + self.offset


def centred(rows: Rows) -> Design:
    """Centre each column on the mean of its stratum's events.

    The likelihood does not change. That mean is the centre of the risk sets at the maximum, so the information loses
    the fewest digits around it.
    """
    columns, offset, weights, risk = rows
    takes_part = (weights > 0) & (risk.first < risk.end)
    event_weights = lax.stop_gradient(jnp.where(risk.event, weights, 0))
    event_rows = jnp.where(event_weights > 0, jnp.arange(risk.n_rows, dtype=jnp.int32), 0)
    if risk.labels is None:
        anchors, events = event_rows.max(), event_weights.sum()
    else:
        anchors = jnp.zeros(len(risk.labels), jnp.int32).at[risk.stratum].max(event_rows)
        events = add_up(event_weights, risk.stratum, len(risk.labels))

    def to_rows(values: Array) -> Array:
        return values if risk.labels is None else values[risk.stratum]

    def by_stratum(values: Array) -> Array:
        return values.sum() if risk.labels is None else add_up(values, risk.stratum, len(risk.labels))

    def centre(column: Array) -> tuple[Array, Array, Array]:
        # Averaging the differences from one row makes a constant column exactly zero.
        fixed = lax.stop_gradient(column)
        anchor = fixed[anchors]
        spread = by_stratum(jnp.where(event_weights > 0, event_weights * (fixed - to_rows(anchor)), 0))
        mean = jnp.where(events > 0, anchor + spread / events, 0)
        column = jnp.where(takes_part, column - to_rows(mean), 0)
        return column, jnp.abs(column).max(), jnp.sum(events * mean**2)

    columns, reach, removed = map_columns(centre, columns)
    return Design(columns, jnp.where(takes_part, offset, 0), reach, removed)
