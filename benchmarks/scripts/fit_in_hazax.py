"""Fit the terms on the command line to the table on standard input, and print the summary."""

import sys

import pandas as pd

import hazax

model = hazax.CoxPH(ties="efron").fit("Surv(time, event) ~ " + " + ".join(sys.argv[1:]), pd.read_csv(sys.stdin))
print(model.summary())
print(model.log_likelihood_)
