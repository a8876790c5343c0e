"""The peer of `analysis_in_hazax.py`."""

import sys

import lifelines
import pandas as pd
from lifelines import statistics

frame, terms = pd.read_csv(sys.stdin), sys.argv[1:]
frame["arm"] = (frame.arm == "none").astype(int)  # its residuals fail on a column of text
full, rest = " + ".join(terms), " + ".join(terms[1:])


def cox(right, rows=frame, strata=None):
    return lifelines.CoxPHFitter().fit(rows, "time", "event", formula=right, strata=strata)


curves = [lifelines.KaplanMeierFitter().fit(arm.time, arm.event) for _, arm in frame.groupby("arm")]
logrank = statistics.multivariate_logrank_test(frame.time, frame.arm, frame.event)
model = cox(full)
others = [cox(term) for term in terms[:6]]
others += [cox(f"bs({terms[0]}, df=4) + {rest}"), cox(full, strata=["x0"])]
others += [cox(full, frame[rows]) for rows in (frame.x0 > 0, frame.x0 == 0, (frame.x0 > 0) & (frame.x6 == 0))]
aft = lifelines.WeibullAFTFitter().fit(frame, "time", "event", formula=full)
martingale = model.compute_residuals(frame, "martingale")
survival = model.predict_survival_function(frame.head(20), [365, 1825])
ph_test = statistics.proportional_hazard_test(model, frame, time_transform="km")

print([curve.median_survival_time_ for curve in curves], logrank, model.summary, ph_test.summary, aft.summary, sep="\n")
likelihoods = [fit.log_likelihood_ for fit in (model, *others, aft)]
print(logrank.test_statistic, *likelihoods)
