"""Split a formula into its outcome, its special terms and its covariates."""

import ast
import dataclasses
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.utils.code import sanitize_variable_names

_SPECIALS = ("strata", "cluster", "offset")
_LABEL_CALLS = ("C", "factor", "strata")
_NOT_COLUMNS = ("np", "contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
_EXAMPLE = "'Surv(time, event) ~ age + C(arm)' or 'Surv(start, stop, event) ~ ...'"


class Expression(NamedTuple):
    text: str
    columns: tuple[str, ...]
    is_column: bool
    """Whether it is just a column's name."""


@dataclasses.dataclass(frozen=True)
class SurvivalFormula:
    text: str
    arguments: dict[str, list[Expression]]
    """What the formula gives for `time`, `event`, `start`, `strata`, `cluster` and `offset`."""
    covariates: Any
    """A formulaic formula. It has an intercept, which makes the coding treatment coding."""
    factors: list[Expression]
    labels: frozenset[str]
    """The columns that are used as labels."""

    @property
    def covariate_columns(self) -> list[str]:
        return columns_of(self.factors)


def columns_of(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for expression in expressions for name in expression.columns))


def _syntax(code: str) -> ast.expr:
    """Python syntax in which a name may be any column name."""
    aliases: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(code, {}, aliases), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and aliases.get(node.id, node.id) != node.id:
            node.id = f"`{aliases[node.id]}`"
    return tree


def _called(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _expression(tree: ast.expr) -> Expression:
    nodes = list(ast.walk(tree))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = [node.id.strip("`") for node in nodes if isinstance(node, ast.Name) and node not in functions]
    names += [ast.literal_eval(node.args[0]) for node in nodes if isinstance(node, ast.Call) and _called(node) == "Q"]
    is_column = isinstance(tree, ast.Name)
    columns = tuple(dict.fromkeys(name for name in names if is_column or name not in _NOT_COLUMNS))
    return Expression(columns[0] if is_column else ast.unparse(tree), columns, is_column)


def _factor_syntax(factor: Any) -> ast.expr:
    return ast.Name(factor.expr) if factor.eval_method.value == "lookup" else _syntax(factor.expr)


def _with_dotted_names_quoted(text: str, available: list[str]) -> str:
    """R's column names, such as ph.ecog, would read as attributes inside a call."""
    dotted = {name for name in available if "." in name}
    return re.sub(r"""`.*?`|".*?"|'.*?'|[^\W\d][\w.]*""", lambda m: f"`{m[0]}`" if m[0] in dotted else m[0], text)


def _outcome(parsed: Any, text: str) -> dict[str, list[Expression]]:
    factors = [factor for term in getattr(parsed, "lhs", []) for factor in term.factors]
    call = _factor_syntax(factors[0]) if len(factors) == 1 else None
    if isinstance(call, ast.Call) and _called(call) == "Surv":
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        parts = [
            *call.args,
            *(named.pop(name) for name in ("start", "time", "time2", "stop", "event") if name in named),
        ]
        if len(parts) in (2, 3) and not named:
            roles = ("start", "time", "event")[-len(parts) :]
            return {role: [_expression(part)] for role, part in zip(roles, parts, strict=True)}
    raise ValueError(f"formula must look like {_EXAMPLE}, not {text!r}.")


def _check_no_leak(arguments: dict[str, list[Expression]], factors: list[Expression]) -> None:
    used = set(columns_of([*factors, *arguments.get("offset", [])]))
    for (outcome,) in (arguments["time"], arguments["event"]):
        if outcome.columns and used.issuperset(outcome.columns):
            raise ValueError(
                f"{outcome.text!r} is part of the outcome, so using it on the right-hand side of the formula leaks "
                "the outcome. For a time-varying effect, split the rows with hazax.split_episodes(data, cuts, ...) "
                "and interact the covariate with the episode: Surv(start, time, event) ~ x:C(episode)."
            )


def parse(text: Any, available: list[str]) -> SurvivalFormula:
    """`available` lists the data's columns, which is what `.` stands for."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as {_EXAMPLE}, not a {type(text).__name__}.")
    quoted = _with_dotted_names_quoted(text, available)

    def read(others: list[str]) -> tuple[dict[str, list[Expression]], list[Any]]:
        parsed = Formula(quoted, _ordering="none", _context={"__formulaic_variables_available__": others})
        arguments, terms = _outcome(parsed, text), []
        for term in parsed.rhs:
            call = _factor_syntax(term.factors[0]) if len(term.factors) == 1 else None
            if isinstance(call, ast.Call) and _called(call) in _SPECIALS:
                if call.keywords or not call.args:
                    raise ValueError(f"{term} must list columns and take no options, as in {_called(call)}(site).")
                arguments.setdefault(str(_called(call)), []).extend(map(_expression, call.args))
            elif term.degree:
                terms.append(term)
        return arguments, terms

    try:
        arguments, terms = read([])
        if re.search(r"(?<![\w.`)])\.(?![\w.])", quoted):
            taken = columns_of(expression for parts in arguments.values() for expression in parts)
            arguments, terms = read([name for name in available if name not in taken])
        trees = [_factor_syntax(factor) for term in terms for factor in term.factors]
    except (FormulaicError, SyntaxError, AttributeError) as error:
        raise ValueError(f"formula cannot be read; it should look like {_EXAMPLE}. {error}") from error

    factors = list(dict.fromkeys(map(_expression, trees)))
    _check_no_leak(arguments, factors)
    labels = frozenset(columns_of(_expression(tree) for tree in trees if _called(tree) in _LABEL_CALLS))
    return SurvivalFormula(text, arguments, Formula(["1", *terms], _ordering="none"), factors, labels)
