"""`python -m hazax`: simulate a trial, fit it, and print the summary beside the truth."""

import numpy as np
import pandas as pd

from hazax import CoxPH

TRUE_COEFFICIENTS = {"arm[T.drug]": -0.5, "age": 0.03, "np.log(marker)": 0.4}


def simulate_trial(n_patients: int, seed: int) -> pd.DataFrame:
    """Weibull lifetimes with a baseline for each site, censored after one to five years."""
    rng = np.random.default_rng(seed)
    treated, site = rng.integers(2, size=n_patients), rng.integers(3, size=n_patients)
    age, marker = rng.normal(62, 10, n_patients), rng.lognormal(size=n_patients)
    risk = np.exp(np.c_[treated, age - 62, np.log(marker)] @ list(TRUE_COEFFICIENTS.values()))
    lifetime = (700 + 200 * site) * (rng.exponential(size=n_patients) / risk) ** (1 / 1.3)
    follow_up = rng.uniform(365, 5 * 365, n_patients)
    covariates = {"arm": pd.Categorical.from_codes(treated, ["placebo", "drug"]), "age": age, "marker": marker}
    outcome = {"days": np.ceil(np.minimum(lifetime, follow_up)), "died": lifetime <= follow_up}
    return pd.DataFrame(covariates | outcome | {"site": site})


def main() -> None:
    formula = "Surv(days, died) ~ arm + age + np.log(marker) + strata(site)"
    summary = CoxPH(ties="efron").fit(formula=formula, data=simulate_trial(2000, seed=1)).summary()
    comparison = pd.DataFrame({"true coef": TRUE_COEFFICIENTS, "estimate": summary.table["coef"]})
    print(summary, comparison.to_string(float_format="{:.3f}".format), sep="\n\n")


if __name__ == "__main__":
    main()
