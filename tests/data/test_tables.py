"""Tables as users hold them give the same fit, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from hazax import CoxPH, KaplanMeier, metrics

FORMULA = "Surv(time, event) ~ age + `dose (µg)` + arm + strata(région) + cluster(id)"


@pytest.fixture
def table(frame):
    named = frame.rename(columns={"dose": "dose (µg)", "site": "région"})
    return named.assign(id="p" + frame.id.astype(str), time=frame.time.astype(int)).round(3)


def with_blank_rows(table):
    return io.StringIO(table.to_csv(index=False) + ("," * (table.shape[1] - 1) + "\n") * 3)


def with_arrow(table, dictionary=False):
    arrow = pytest.importorskip("pyarrow")
    kind = pd.ArrowDtype(arrow.dictionary(arrow.int8(), arrow.string()) if dictionary else arrow.large_string())
    return table.convert_dtypes(dtype_backend="pyarrow").astype({"arm": kind, "région": kind})


def with_spaces(table):
    padding = np.array(["", " ", "\xa0"])[np.arange(len(table)) % 3]
    return table.assign(**{name: table[name] + padding for name in ("arm", "région", "id")})


def as_polars(table):
    return pl.read_csv(with_blank_rows(table))


FORMS = {
    "nullable": lambda table: table.convert_dtypes().astype({"event": "boolean"}),
    "objects": lambda table: table.astype(object),
    "arrow": with_arrow,
    "arrow dictionaries": lambda table: with_arrow(table, dictionary=True),
    "unused levels": lambda table: table.astype(
        {"arm": pd.CategoricalDtype(["a", "high", "low", "placebo"]), "région": "category", "id": "category"}
    ),
    "outer spaces": lambda table: with_spaces(table),
    "outer spaces in categories": lambda table: with_spaces(table).astype({"arm": "category", "id": "category"}),
    "duplicate index": lambda table: table.set_index(np.arange(len(table)) // 7),
    "blank rows": lambda table: pd.read_csv(with_blank_rows(table)),
    "nullable blank rows": lambda table: pd.read_csv(with_blank_rows(table), dtype_backend="numpy_nullable"),
    "polars blank rows": as_polars,
    "polars types": lambda table: as_polars(table).cast(
        {
            "arm": pl.Categorical,
            "région": pl.Enum(["west", "south", "north"]),
            "age": pl.Decimal(9, 3),
            "time": pl.UInt16,
        }
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_fit(form, table):
    plain, held = (CoxPH().fit(formula=FORMULA, data=data) for data in (table, FORMS[form](table)))
    assert held.coef_names_ == plain.coef_names_
    assert_allclose([held.coef_, held.bse_], [plain.coef_, plain.bse_], rtol=1e-9)
    assert_allclose(held.predict_survival(FORMS[form](table)[:5])[0], plain.predict_survival(table[:5])[0], rtol=1e-9)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("column", "slip", "message"),
    [
        ("région", "North", "'région' has labels that differ only in case"),
        ("région", "?", "'région' has the label '\\?'"),
        ("id", "P1", "'id' has labels that differ only in case"),
        ("arm", " Low", "arm.* has labels that differ only in case"),
        ("age", "61,5", "'age' is text but seems to hold numbers, such as '61,5'"),
        ("time", "3 days", "time.* must hold numbers.* holds '3 days'"),
    ],
)
def test_a_slip_is_named(read, column, slip, message, table):
    table = table.astype(object)
    table.loc[4, column] = slip
    for formula in (FORMULA, FORMULA.replace("arm", "C(arm)")):
        with pytest.raises(ValueError, match=message):
            CoxPH().fit(formula=formula, data=read(io.StringIO(table.to_csv(index=False))))


def test_numbers_with_units_are_not_made_into_dummies(table):
    with pytest.raises(ValueError, match=r"seems to hold numbers, such as '[\d.]+ years'"):
        CoxPH().fit(formula=FORMULA, data=table.assign(age=table.age.astype(str) + " years"))


def test_a_categorical_says_that_case_matters(table):
    table["région"] = pd.Categorical(table["région"].replace("south", "NORTH"))
    assert "strata = 2" in str(CoxPH().fit(formula=FORMULA, data=table).summary())


def test_labels_in_a_formula_and_in_new_rows_may_have_either_unicode_form(frame):
    composed, decomposed = "\xe9lev\xe9", "e\u0301leve\u0301"
    spelled = frame.arm.mask(frame.arm == "high", np.where(frame.id % 2, composed, decomposed))
    model = CoxPH().fit(f"Surv(time, event) ~ I(arm == '{decomposed} ') + strata(site)", frame.assign(arm=spelled))
    clean = CoxPH().fit("Surv(time, event) ~ I(arm == 'high') + strata(site)", frame)
    rows = [{"arm": decomposed, "site": " north"}, {"arm": "high", "site": "north"}]
    assert_allclose(model.predict_survival(rows[0])[0], clean.predict_survival(rows[1])[0])
    assert KaplanMeier().fit(frame.time, frame.event, spelled).groups_ == ["low", "placebo", composed]


def test_masked_labels_are_missing(frame):
    site = np.ma.masked_array(frame.site.to_numpy(str), frame.index == 4)
    model = CoxPH().fit("Surv(time, event) ~ age", frame, strata=site)
    assert_allclose(model.coef_, CoxPH().fit("Surv(time, event) ~ age + strata(site)", frame.drop(4)).coef_)
    with pytest.raises(ValueError, match="must not be missing, but row 4"):
        metrics.concordance_index(frame.age, frame.time, frame.event, strata=site)


def test_codes_of_fixed_width_and_bytes(frame):
    frame["code"] = np.where(frame.id % 2, " ", "x") + frame.site
    model = CoxPH().fit("Surv(time, event) ~ C(code.str[1])", frame, strata=frame.arm.to_numpy("S"))
    assert_allclose(model.coef_, CoxPH().fit("Surv(time, event) ~ site + strata(arm)", frame).coef_)
