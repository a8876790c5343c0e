"""The peer of `fit_in_hazax.py`."""

import sys

import lifelines
import pandas as pd

model = lifelines.CoxPHFitter().fit(pd.read_csv(sys.stdin), "time", "event", formula=" + ".join(sys.argv[1:]))
model.print_summary()
print(model.log_likelihood_)
