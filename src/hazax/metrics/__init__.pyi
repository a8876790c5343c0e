from .accuracy import (
    brier_score as brier_score,
    integrated_brier_score as integrated_brier_score,
)
from .auc import time_dependent_auc as time_dependent_auc
from .bins import Calibration as Calibration, calibration as calibration
from .censoring import CensoringCurve as CensoringCurve, censoring_curve as censoring_curve
from .estimates import estimate as estimate
from .ranking import (
    concordance_index as concordance_index,
    curve_concordance as curve_concordance,
    uno_concordance as uno_concordance,
)
from .scoring import scorer as scorer
