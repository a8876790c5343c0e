"""A fit of every estimator, and what each then answers.

`python tests/catalogue.py` writes them to tests/saving/format-<version>.zip. Run it once for each new file format.
"""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import hazax
from hazax.saving.schema import VERSION

TIMES = [2.0, 7.5]
TRANSFORMS = "ns(age, 3) + C(arm, contr.treatment('placebo')) + np.log(`dose (mg)`) + center(weight):sex"


def patients(n=150):
    """From arithmetic alone, so that no change to a random generator can alter it."""

    def even(prime):
        return np.arange(1, n + 1) ** 2 * np.sqrt(prime) % 1

    table = {"age": 40 + 40 * even(2), "dose (mg)": 0.5 + even(3), "weight": 60 + 30 * even(5), "id": np.arange(n) // 3}
    labels = {"arm": ["placebo", "low", "hóch"], "sex": ["f", "m"], "site": ["north", "south"]}
    for prime, (name, levels) in zip((7, 11, 13), labels.items(), strict=True):
        table[name] = np.array(levels)[(even(prime) * len(levels)).astype(int)]
    latent = np.ceil(-5 * np.log(even(17)) * np.exp(-0.03 * (table["age"] - 60)))
    event = (even(19) < 0.7) & (latent < 20)
    outcome = {"time": np.where(event, latent, np.ceil(40 * even(23))), "event": event}
    table |= outcome | {"cause": event * (1 + (even(29) < 0.4))}
    return pd.DataFrame(table | {"origin": "well", "state": np.array(["well", "ill", "dead"])[table["cause"]]})


PLAIN, CAUSES = {"formula": "Surv(time, event) ~ age + sex"}, {"formula": "Surv(time, cause) ~ age + sex"}
RECIPES = {
    "CoxPH": ({"ties": "efron"}, {"formula": f"Surv(time, event) ~ {TRANSFORMS} + strata(site, sex) + cluster(id)"}),
    "CoxPHCV": ({"penalties": np.array([1e5, 30, 0]), "cv": KFold(3)}, PLAIN),
    "PenalizedCoxPH": ({"penalty_factor": {"age": 0.5}}, PLAIN),
    "PenalizedCoxPHCV": ({"alphas": [1.0, 0.02, 0.0], "cv": 3}, PLAIN),
    "FineGray": ({"cause": 2}, CAUSES),
    "CoxFrailty": ({"variance": 0.3}, PLAIN | {"cluster": "id"}),
    "MultiStateCox": ({}, CAUSES),
    "AFTRegression": ({"family": "lognormal"}, PLAIN),
    "ParametricPH": ({"family": "spline", "n_knots": 1}, PLAIN),
    "MixtureCureRegression": ({}, PLAIN),
    "PiecewiseExponentialRegression": ({"breakpoints": (3, 9)}, PLAIN),
    "MarkovRegression": ({}, PLAIN | {"from_state": "origin", "to_state": "state"}),
    "KaplanMeier": ({}, {"formula": "Surv(time, event) ~ arm + sex"}),
    "NelsonAalen": ({"interval": "log-log"}, {"formula": "Surv(time, event) ~ 1"}),
    "AalenJohansen": ({}, {"formula": "Surv(time, cause) ~ sex"}),
}


def fit(name, model=None):
    options, arguments = RECIPES[name]
    return (model or getattr(hazax, name)(**options)).fit(**arguments, data=patients())


def answers(model):
    """Every prediction that takes rows and times, and the summary's numbers."""
    rows = [] if hasattr(model, "groups_") else [patients().iloc[:4]]
    methods = ["survival", "survival_interval", "cumulative_incidence", "state_probabilities"]
    found = {"summary": model.summary().table.to_numpy(float)}
    for method in filter(None, (getattr(model, f"predict_{name}", None) for name in methods)):
        if "interval" not in method.__name__ or getattr(model, "has_survival_intervals_", True):
            found[method.__name__] = np.array(method(*rows, TIMES)[:-1])
    return found | ({"risk": model.predict_risk_score(*rows)} if rows else {"at_risk": model.at_risk(TIMES)})


if __name__ == "__main__":
    target = Path(__file__).parent / "saving" / f"format-{VERSION}.zip"
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as folder:
        for name in RECIPES:
            hazax.save(model := fit(name), Path(folder) / name, intervals=True)
            archive.write(Path(folder) / name, f"{name}.hazax")
            np.savez(expected := io.BytesIO(), **answers(model))
            archive.writestr(f"{name}.npz", expected.getvalue())
