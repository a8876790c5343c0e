from .at_times import (
    CumulativeHazard as CumulativeHazard,
    Incidence as Incidence,
    Survival as Survival,
    aalen_johansen as aalen_johansen,
    kaplan_meier as kaplan_meier,
    nelson_aalen as nelson_aalen,
)
from .log_rank import logrank as logrank
