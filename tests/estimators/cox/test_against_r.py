import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hazax import CoxPH

EXPECTED = json.loads((Path(__file__).parents[2] / "r" / "expected.json").read_text())
ROWS, NEW = pd.DataFrame(EXPECTED["rows"]), pd.DataFrame(EXPECTED["new"])


def close(got, expected):
    np.testing.assert_allclose(got, np.array(expected, float), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("r", EXPECTED["fits"], ids=lambda r: f"{r['ties']} {r['formula']}")
def test_a_whole_analysis_agrees_with_r(r):
    model = CoxPH(ties=r["ties"], cov_type="auto" if r["robust"] else "nonrobust")
    model.fit(formula=r["formula"], data=ROWS, sample_weight="w" if r["weighted"] else None)
    close(model.coef_, r["coef"])
    close(model.covariance_, r["covariance"])
    close(model.log_likelihood_, r["loglik"])
    tests = (model.likelihood_ratio_test_, model.score_test_, model.wald_test_)
    close([test.statistic for test in tests], [r["likelihood_ratio"], r["score_test"], r["wald"]])
    if r["ties"] == "exact":
        return

    close(model.predict_survival(NEW, EXPECTED["times"])[0], r["curves"]["surv"])
    close(model.predict_survival_interval(NEW, EXPECTED["times"])[:2], [r["curves"]["lower"], r["curves"]["upper"]])
    close(model.predict_quantile(NEW), r["median"])
    close(model.predict_restricted_mean(NEW, 9), r["restricted_mean"])
    events = ROWS[ROWS.died == 1].reset_index()
    r_order = events.sort_values(["site", "stop"] if "strata" in r["formula"] else "stop", kind="stable").index
    for kind, first_rows in r["residuals"].items():
        values = model.residuals(data=ROWS, kind=kind)
        close((values[r_order] if "schoenfeld" in kind else values)[:8], first_rows)
    for transform, chisq in r.get("ph_test", {}).items():
        close(model.ph_test(data=ROWS, transform=transform)["chisq"], chisq)
