"""Refuse the parts of an R formula that Python would misread, or reject without saying what to write."""

import re

_STRING = re.compile(r"""".*?"|'.*?'""")
_MARK = re.compile(r"[(\[{]|[)\]}]|,|[<>=!]=|<<|>>|[<>&|]|\b(?:and|or|if|else)\b")
_CALLS = {
    "frailty": "hazax.CoxFrailty, with cluster(id) in the formula",
    "ridge": "CoxPH(penalty=theta / 2)",
    "relevel": "C(x, contr.treatment('level'))",
    "cut": "pd.cut(x, [0, 1, np.inf])",
    "ifelse": "np.where(test, yes, no)",
    "pmin": "np.minimum(a, b)",
    "pmax": "np.maximum(a, b)",
    "rep": "the value alone",
    "c": "a list, as in [1, 2]",
    "is.na": "I(x.isna())",
    "as.numeric": "I(x.astype(float))",
    "as.integer": "I(x.astype(int))",
}
_OTHERS = {"%in%": "x.isin([1, 2])", "!(?!=)": "~x or x == 0", r"\bTRUE\b": "True", r"\bFALSE\b": "False"}
BAR_ADVICE = (
    "A formula has no | between its terms. For a random effect of site use hazax.CoxFrailty, with cluster(site); for a "
    "baseline in each site, strata(site); and for a logical or, I(a | b)."
)
_RANDOM_EFFECT = re.compile(r"[~+]\s*\([^()]*\|[^()]*\)\s*(?:\+|$)")
_IDIOMS = {rf"(?<![\w.]){re.escape(name)}(?=\s*\()": advice for name, advice in _CALLS.items()} | _OTHERS


def _mixes_comparison_and_logic(code: str) -> bool:
    """Whether & or | stands beside a comparison, with no parentheses to say which comes first."""
    levels: list[set[bool]] = [set()]
    for mark in _MARK.findall(code):
        if mark in "([{":
            levels.append(set())
        elif mark in ")]}":
            levels = levels[:-1] or [set()]
        elif mark == "," or mark.isalpha():
            levels[-1] = set()
        elif mark not in ("<<", ">>"):
            levels[-1].add(mark in "&|")
            if len(levels[-1]) == 2:
                return True
    return False


def check_is_python(code: str) -> None:
    """`code` is a formula whose column names are aliases."""
    code = _STRING.sub("''", code)
    for pattern, advice in _IDIOMS.items():
        if found := re.search(pattern, code):
            raise ValueError(f"The formula has R's {found[0]!r}, but a formula is Python. In its place use {advice}.")
    if _RANDOM_EFFECT.search(code):
        raise ValueError(BAR_ADVICE)
    if _mixes_comparison_and_logic(code):
        raise ValueError(
            "The formula has & or | beside a comparison. Python applies those first, and R last, so put each "
            "comparison in parentheses, as in (status == 1) & (time <= 365)."
        )
