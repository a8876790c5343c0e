"""Split a formula into its outcome, its special terms and its covariates."""

import ast
import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from formulaic.errors import FormulaicError

from hazax.data.columns import tidied
from hazax.data.formula.dialect import BAR_ADVICE, check_is_python
from hazax.data.formula.expressions import Aliases, Expression, Table, aliases_in, called, for_arithmetic
from hazax.data.formula.flexible import TimeFunction, check_stand_alone, parts_of_tt, spline_df
from hazax.data.formula.formulaic_internals import parsed_in_order
from hazax.data.formula.freezing import frozen
from hazax.data.frames import column

_SPECIALS = ("strata", "cluster", "offset")
LABEL_CALLS = ("C", "factor", "strata")
_EXAMPLE = "'Surv(time, event) ~ age + C(arm)' or 'Surv(start, stop, event) ~ ...'"


@dataclasses.dataclass(frozen=True)
class SurvivalFormula:
    text: str
    aliases: Aliases
    arguments: dict[str, list[Expression]]
    """What the formula gives for `time`, `event`, `start`, `strata`, `cluster` and `offset`."""
    terms: list[tuple[Expression, ...]]
    """The covariates, in the order written. Each is a product of factors."""
    time_functions: dict[int, TimeFunction] = dataclasses.field(default_factory=dict)
    """For the position of each `tt` term, the function of time that multiplies its one factor."""

    @property
    def splines(self) -> dict[int, float | None]:
        """For the position of each `pspline` term, its degrees of freedom if they are given."""
        calls = {j: term[0].syntax for j, term in enumerate(self.terms) if term[0].code.startswith("pspline(")}
        return {j: spline_df(call) for j, call in calls.items() if isinstance(call, ast.Call)}

    def term_name(self, position: int) -> str:
        name, function = ":".join(factor.text for factor in self.terms[position]), self.time_functions.get(position)
        return name if function is None else f"tt({name}, {function.expression.text})"

    def check_is_plain(self) -> None:
        if self.time_functions:
            raise ValueError("Only CoxPH takes tt(). Use hazax.split_episodes, and then x:C(episode).")
        if self.splines:
            raise ValueError("Only CoxPH takes pspline(). In its place use ns(x, 4).")

    @property
    def factors(self) -> list[Expression]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def expressions(self) -> list[Expression]:
        """All the code that the formula runs on the data's columns."""
        return list(dict.fromkeys([*self.factors, *(part for parts in self.arguments.values() for part in parts)]))

    def columns(self, expressions: Iterable[Expression]) -> list[Any]:
        return [self.aliases.columns[alias] for alias in aliases_in(expressions)]

    def table(self, data: Any, expressions: Iterable[Expression]) -> Table:
        names = {alias: self.aliases.columns[alias] for alias in aliases_in(expressions)}
        code = " ".join(expression.code for expression in self.expressions)
        columns = {alias: column(data, name) for alias, name in names.items()}
        # Text that is taken apart keeps its spaces, as in a code of fixed width. What comes of it is tidied.
        return {
            alias: values if re.search(rf"{alias}\.str\b", code) else tidied(values)
            for alias, values in columns.items()
        }

    def needed_whole(self, table: Table) -> Table:
        """Without the columns whose missing values the formula deals with itself."""
        needed = {alias for expression in self.expressions for alias in expression.complete_aliases}
        return {alias: values for alias, values in table.items() if alias in needed}

    def covariate_table(self, table: Table) -> Table:
        labels = aliases_in(factor for factor in self.factors if called(factor.syntax) in LABEL_CALLS)
        return for_arithmetic({alias: table[alias] for alias in aliases_in(self.factors)}, keep_whole=labels)

    def as_groups(self) -> "SurvivalFormula":
        """With its terms as the labels of groups."""
        return dataclasses.replace(
            self, arguments=self.arguments | ({"group": self.factors} if self.terms else {}), terms=[]
        )

    def frozen(self, table: Table) -> "SurvivalFormula":
        """With the summaries of whole columns in it fixed at their values in `table`."""
        computed = [expression for expression in self.expressions if not expression.is_column]
        table = for_arithmetic({alias: table[alias] for alias in aliases_in(computed)}, keep_whole=table)
        factors = {factor: frozen(factor, table, keeps_state=True) for factor in self.factors}
        # Groups are never made again for new rows.
        arguments = {
            role: [frozen(part, table, keeps_state=role == "group") for part in parts]
            for role, parts in self.arguments.items()
        }
        terms = [tuple(factors[factor] for factor in term) for term in self.terms]
        return dataclasses.replace(self, arguments=arguments, terms=terms)


def _outcome(parsed: Any, text: str) -> dict[str, list[ast.expr]]:
    factors = [factor for term in getattr(parsed, "lhs", []) for factor in term.factors]
    call = ast.parse(factors[0].expr, mode="eval").body if len(factors) == 1 else None
    if isinstance(call, ast.Call) and called(call) == "Surv":
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        parts = [
            *call.args,
            *(named.pop(name) for name in ("start", "time", "time2", "stop", "event") if name in named),
        ]
        if len(parts) in (2, 3) and not named:
            return {role: [part] for role, part in zip(("start", "time", "event")[-len(parts) :], parts, strict=True)}
    raise ValueError(f"formula must look like {_EXAMPLE}, not {text!r}.")


def _check_no_leak(formula: SurvivalFormula, also_outcome: list[str]) -> None:
    """The origin of a time, as in exit − entry, or its start, is known in advance, and so may be a covariate."""
    arguments, (time,) = formula.arguments, formula.arguments["time"]
    subtracted = (
        node.right for node in ast.walk(time.syntax) if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)
    )
    origins = [*(Expression(ast.unparse(node), "") for node in subtracted), *arguments.get("start", [])]
    outcome = [*formula.columns([time, *arguments["event"]]), *also_outcome]
    known = set(formula.columns(origins)) if len(time.aliases) > 1 else set()
    for name in formula.columns([*formula.factors, *arguments.get("offset", []), *arguments.get("strata", [])]):
        if name in outcome and name not in known:
            raise ValueError(
                f"{name!r} is part of the outcome, so using it on the right-hand side of the formula leaks the "
                "outcome. For a time-varying effect, write x + tt(x, np.log(t + 1)), in which t is the time; or use "
                "hazax.split_episodes, and then x:C(episode)."
            )


def _read(text: str, code: str, aliases: Aliases, others: list[str]) -> SurvivalFormula:
    """`others` is what a dot stands for."""

    def expression(node: ast.expr) -> Expression:
        return Expression(ast.unparse(node), aliases.decode(ast.unparse(node)))

    parsed = parsed_in_order(code, others)
    if isinstance(getattr(parsed, "rhs", None), tuple):
        raise ValueError(BAR_ADVICE)
    arguments, terms = (
        {role: list(map(expression, parts)) for role, parts in _outcome(parsed, text).items()},
        list[tuple[Expression, ...]](),
    )
    time_functions = {}
    for term in (term for term in parsed.rhs if term.degree):
        factors = [ast.parse(factor.expr, mode="eval").body for factor in term.factors]
        check_stand_alone(factors, aliases.decode(str(term)))
        if isinstance(factors[0], ast.Call) and called(factors[0]) == "tt":
            variable, time_functions[len(terms)] = parts_of_tt(factors[0], aliases)
            terms.append((variable,))
            continue
        specials = [node for node in factors if isinstance(node, ast.Call) and called(node) in _SPECIALS]
        for call in specials:
            role = str(called(call))
            if call.keywords or not call.args or (role != "strata" and len(factors) > 1):
                raise ValueError(f"{aliases.decode(str(term))} must be a plain list of columns, as in {role}(x).")
            arguments[role] = list(dict.fromkeys([*arguments.get(role, []), *map(expression, call.args)]))
        if len(specials) < len(factors):
            terms.append(tuple(map(expression, factors)))
    return SurvivalFormula(text, aliases, arguments, terms, time_functions)


def parse(text: Any, available: list[Any], roles: dict[str, str]) -> SurvivalFormula:
    """`available` lists the data's columns. Those that other arguments name have `roles`, and are no part of a dot."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as {_EXAMPLE}, not a {type(text).__name__}.")
    aliases = Aliases()
    code = aliases.encode(text, ["t", *available])  # within tt, t is the time
    check_is_python(code)
    try:
        formula = _read(text, code, aliases, [])
        if re.search(r"(?<![\w.)])\.(?![\w.])", code):
            taken = formula.columns(part for parts in formula.arguments.values() for part in parts)
            taken += list(roles)
            formula = _read(text, code, aliases, [aliases.of(name) for name in available if name not in taken])
    except (FormulaicError, SyntaxError, AttributeError) as error:
        reason = aliases.decode(str(error).splitlines()[0])
        raise ValueError(
            f"formula cannot be read: {reason} It should look like {_EXAMPLE}, with `backticks` around odd names."
        ) from error
    _check_no_leak(formula, [name for name, role in roles.items() if role in ("upper", "to_state")])
    return formula
