"""Time-varying effects and penalised splines beside R's `coxph`, the families beside flexsurv, and Firth's penalty."""

from functools import partial

import numpy as np
from fits import formula_for, run_r, through
from harness import Contender, Job
from workloads import Workload


def coefficients(model):
    return [model.coef_]


def last_coefficients(model):
    return [model.coef_[-8:]]


def ours(data, name, options, convert, change=("", ""), read=coefficients):
    import hazax

    estimator, arguments = getattr(hazax, name), convert(data)
    if "formula" in arguments:
        arguments["formula"] = arguments["formula"].replace(*change, 1)
    return lambda: read(estimator(**options).fit(**arguments))


def in_r(data, call, change=("", ""), read="coef(fit)", library="survival"):
    script = f"""
    library({library}); began <- Sys.time(); fit <- {call.format(formula=formula_for(data).replace(*change, 1))}
    seconds <- since(began); answer <- {read}
    """
    return partial(run_r, script, data, lambda numbers: [numbers])


def cox(change, **more):
    return through(
        ours, ("formula, pandas", "formula, polars"), name="CoxPH", options={"ties": "efron"}, change=change, **more
    )


def with_tt(column):
    return "~ ", f"~ tt({column}, np.log(t + 20)) + "


def family(label, rows, name, own, call):
    return Job(
        f"{label}, {rows:,} × 10",
        Workload(rows, 10),
        through(ours, name=name, options={"family": own}),
        {"flexsurv": Contender(partial(in_r, call=call, read="tail(coef(fit), 10)", library="flexsurv"), "Rscript")},
        agreement=2e-2,  # flexsurv's BFGS stops early
    )


def only_timed(model):
    return [np.ones(1)]


TT_IN_R = partial(
    in_r, call="coxph({formula}, frame, tt = function(x, t, ...) x * log(t + 20))", change=("~ ", "~ tt(x1) + ")
)
SPLINE, PLAIN = ("x1 +", "pspline(x1, df=4) +"), {"a plain fit": cox(("", ""), read=only_timed)["formula, pandas"]}
JOBS = [
    Job("tt, 3,000 × 10", Workload(3000, 10), cox(with_tt("x1")), {"R": Contender(TT_IN_R, "Rscript")}),
    Job("tt of two values, 1e5 × 10", Workload(10**5, 10), cox(with_tt("x0"), read=only_timed), PLAIN),
    Job("tt, 1e5 × 20", Workload(10**5, 20), cox(with_tt("x1"), read=only_timed), PLAIN),
    *(
        Job(
            f"pspline with 4 df, {rows:,} × 10",
            Workload(rows, 10),
            cox(SPLINE, read=last_coefficients),
            {
                "R": Contender(
                    partial(in_r, call="coxph({formula}, frame)", change=SPLINE, read="tail(coef(fit), 8)"), "Rscript"
                )
            },
            agreement=1e-3,  # R stops within 0.1 of the df
        )
        for rows in (3000, 20_000)
    ),
    Job(
        "pspline by REML, 3,000 × 10",
        Workload(3000, 10),
        cox(("x1 +", "pspline(x1) +"), read=only_timed),
        PLAIN,
    ),
    Job(
        "Firth's penalty with profile limits, 3,000 × 10",
        Workload(3000, 10),
        through(ours, name="CoxPH", options={"firth": True}, read=only_timed),
        PLAIN,
    ),
    *(
        family("spline baseline", rows, "ParametricPH", "spline", "flexsurvspline({formula}, data = frame, k = 2)")
        for rows in (3000, 20_000)
    ),
    Job(  # flexsurv's optimiser fails on these times, which are in days
        "Gompertz, 3,000 × 10",
        Workload(3000, 10),
        through(ours, name="ParametricPH", options={"family": "gompertz"}),
        {},
    ),
    family(
        "generalised gamma",
        3000,
        "AFTRegression",
        "gengamma",
        "flexsurvreg({formula}, data = frame, dist = 'gengamma')",
    ),
]
