"""An ordinary analysis of the table on standard input, with the terms on the command line."""

import sys

import pandas as pd

import hazax

frame, terms = pd.read_csv(sys.stdin), sys.argv[1:]
full, rest = " + ".join(terms), " + ".join(terms[1:])


def cox(right, rows=frame):
    return hazax.CoxPH(ties="efron").fit(f"Surv(time, event) ~ {right}", rows)


curves = hazax.KaplanMeier().fit("Surv(time, event) ~ arm", frame)
logrank = hazax.logrank_test("Surv(time, event) ~ arm", frame)
model = cox(full)
others = [cox(term) for term in terms[:6]]
others += [cox(f"bs({terms[0]}, df=4) + {rest}"), cox(f"{full} + strata(x0)")]
others += [cox(full, frame[rows]) for rows in (frame.x0 > 0, frame.x0 == 0, (frame.x0 > 0) & (frame.x6 == 0))]
aft = hazax.AFTRegression("weibull").fit(f"Surv(time, event) ~ {full}", frame)
martingale = model.residuals(frame, kind="martingale")
survival = model.predict_survival(frame.head(20), [365, 1825])

print(curves.summary(), logrank, model.summary(), model.ph_test(frame), aft.summary(), sep="\n")
likelihoods = [fit.log_likelihood_ for fit in (model, *others, aft)]
print(logrank.statistic, *likelihoods)
