from .accuracy import (
    Calibration as Calibration,
    brier_score as brier_score,
    calibration as calibration,
    integrated_brier_score as integrated_brier_score,
)
from .censoring import CensoringCurve as CensoringCurve, censoring_curve as censoring_curve
from .ranking import (
    concordance_index as concordance_index,
    time_dependent_auc as time_dependent_auc,
    uno_concordance as uno_concordance,
)
from .scoring import scorer as scorer
