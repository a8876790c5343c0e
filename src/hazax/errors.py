"""How failure is reported: a status where code is traced, an exception where it is not."""

import enum

LEFT_OUT_OF_FILES = "A file has them only if it was saved with intervals=True."


class Status(enum.IntEnum):
    """Why a fit ended. Every value from `NO_EVENTS` on, but `TOO_MANY_ACTIVE`, gives a pure function NaN.

    Example:
        >>> import hazax
        >>> print(hazax.Status(3).name)
        SEPARATION
    """

    CONVERGED = 0
    MAX_ITER = 1
    LINE_SEARCH_FAILED = 2
    SEPARATION = 3
    """The likelihood keeps rising as some coefficients grow without bound."""
    SINGULAR = 4
    """Columns are collinear, or do not vary within the risk sets."""
    NO_EVENTS = 5
    NOT_FINITE = 6
    """The input is finite, but the likelihood or its derivatives overflowed."""
    BAD_TIME = 7
    BAD_EVENT = 8
    BAD_STRATA = 9
    BAD_WEIGHTS = 10
    BAD_COVARIATES = 11
    """`X`, `eta`, `offset` or the coefficients are not finite."""
    BAD_PENALTY = 12
    TOO_MANY_TIES = 13
    """A tie is larger than `max_ties`."""
    TOO_MANY_ACTIVE = 14
    """A sparse solution needs more columns than `max_active`."""
    BAD_PARAMETER = 15
    EXTREME_VALUE = 16
    """From estimators only: what looked like separation is one value that drowns the rest of its column."""


class TooLargeError(MemoryError, ValueError):
    """A request was refused, before any work, because its result would not fit in memory."""


class ModelFileError(ValueError):
    """A file cannot be loaded as a model."""


class CoxFitNumericalError(FloatingPointError):
    """A result lies outside the range of floating-point numbers."""
