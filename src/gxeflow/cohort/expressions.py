"""Arithmetic and logic on whole columns, as `derive` and `samples.where` spell them.

simpleeval walks an expression, and is given only the operators and functions that are listed here. A missing value is
NaN, and spreads as it does in R. What has no finite result, such as the logarithm of 0, is infinite, and spreads too.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from gxeflow.arrays import Floats
from gxeflow.cohort.columns import ordered_levels
from gxeflow.cohort.variables import Variable
from gxeflow.errors import InputError

LONGEST = 2000  # characters
CONSTANTS = {"NA": np.nan, "TRUE": 1.0, "FALSE": 0.0}
_QUOTED = re.compile(r"""('[^']*'|"[^"]*")|`([^`]+)`""")
_ARITHMETIC: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
}
_COMPARISONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_OF_ONE = {name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "ceil")}
_OF_ONE |= {"round": np.rint}
_OF_SEVERAL = {"min": np.minimum, "max": np.maximum}
FUNCTIONS = (*_OF_ONE, *_OF_SEVERAL, "is_missing")
_SYNTAX = (ast.Expression, ast.Constant, ast.Name, ast.Load, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.And, ast.Or)
_ALLOWED = {*_SYNTAX, ast.Compare, ast.In, ast.NotIn, ast.IfExp, ast.Call, *_ARITHMETIC, *_COMPARISONS}
_INSTEAD = {ast.BitXor: "`**` for a power", ast.BitAnd: "`and`", ast.BitOr: "`or`", ast.Invert: "`not`"}
_QUOTING = "put a name that has spaces, points or signs between backticks"


@dataclass(frozen=True)
class Expression:
    """`columns` has the name of each column that it reads, under the word that stands for it in the `tree`."""

    tree: ast.expr
    columns: dict[str, str]

    @classmethod
    def of(cls, text: str) -> "Expression":
        """Raise `InputError` for anything but arithmetic and logic."""
        if len(text) > LONGEST:
            raise InputError(f"has {len(text):,} characters, and an expression may have {LONGEST:,}")
        quoted, stem = dict[str, str](), "_" * (1 + text.count("_"))

        def as_word(found: re.Match[str]) -> str:
            return found[1] or f" {quoted.setdefault(found[2], f'{stem}{len(quoted)}')} "

        try:
            tree = ast.parse(f"({_QUOTED.sub(as_word, text)}\n)", mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            advice = f"write `==`, `and`, `or` and `not` as in Python, and {_QUOTING}"
            raise InputError(f"{text!r} is not an expression; {advice}") from None
        _refuse_other_syntax(tree, text)
        called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        words = (node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called)
        names = {word: name for name, word in quoted.items()}
        return cls(tree.body, {word: names.get(word, word) for word in words if word not in CONSTANTS})

    def __call__(self, columns: Mapping[str, Variable], size: int) -> Variable:
        """Give numbers, with 1 for true, or categories. `columns` have `size` values each."""
        names = {word: _constant(value) for word, value in CONSTANTS.items()}
        try:
            with np.errstate(all="ignore"):
                evaluator = _Evaluator(names | {word: columns[name] for word, name in self.columns.items()})
                found = evaluator.eval("", self.tree)
        except (InvalidExpression, RecursionError, OverflowError) as error:
            raise InputError(f"cannot be worked out: {error}") from None
        return Variable(np.broadcast_to(found.values, size).astype(float), found.levels)


def _refuse_other_syntax(tree: ast.AST, text: str) -> None:
    pairs = (
        pair
        for one in ast.walk(tree)
        if isinstance(one, ast.Compare)
        for pair in zip(one.ops, one.comparators, strict=True)
    )
    lists = [right for operator, right in pairs if isinstance(operator, ast.In | ast.NotIn)]
    if not all(isinstance(one, ast.List | ast.Tuple) and one.elts for one in lists):
        raise InputError(f"{text!r} needs a list after `in`, such as [1, 2]")
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            if (name := ast.unparse(node.func)) not in FUNCTIONS:
                raise InputError(f"there is no function {name!r}; the functions are {', '.join(FUNCTIONS)}")
            if (len(node.args) < 2) if name in _OF_SEVERAL else len(node.args) != 1:
                raise InputError(f"{name!r} takes {'two values or more' if name in _OF_SEVERAL else 'one value'}")
        elif type(node) in _INSTEAD:
            raise InputError(f"{text!r} has a sign that means nothing here; write {_INSTEAD[type(node)]}")
        elif (type(node) not in _ALLOWED and node not in lists) or not isinstance(
            getattr(node, "value", 0), int | float | str
        ):
            raise InputError(f"{text!r} is more than arithmetic and logic; {_QUOTING}")


class _Evaluator(SimpleEval):  # type: ignore[misc]
    """The library's own logic takes one value at a time, so that part is replaced."""

    def __init__(self, names: Mapping[str, Variable]) -> None:
        functions = {name: partial(_applied, own) for name, own in _OF_ONE.items()}
        functions |= {name: partial(_folded, partial(_applied, own)) for name, own in _OF_SEVERAL.items()}
        missing = {"is_missing": lambda one: Variable(np.where(np.isinf(one.values), np.inf, np.isnan(one.values)))}
        super().__init__(
            {sign: partial(_applied, own) for sign, own in _ARITHMETIC.items()}, functions | missing, names
        )
        self.nodes: dict[type, Any] = {
            kind: self.nodes[kind] for kind in (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
        } | {
            ast.Constant: lambda node: _constant(node.value),
            ast.BoolOp: lambda node: _logic(isinstance(node.op, ast.Or), *map(self._eval, node.values)),
            ast.IfExp: lambda node: _chosen(*map(self._eval, (node.test, node.body, node.orelse))),
            ast.Compare: self._compare,
        }

    def _compare(self, node: ast.Compare) -> Variable:
        found = []
        for left, operator, right in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
            own = self._eval(left)
            if isinstance(right, ast.List | ast.Tuple):
                is_listed = _logic(True, *(_compared(np.equal, own, self._eval(item)) for item in right.elts))
                found.append(is_listed if isinstance(operator, ast.In) else _applied(np.logical_not, is_listed))
            else:
                found.append(_compared(_COMPARISONS[type(operator)], own, self._eval(right)))
        return _logic(False, *found)


def _constant(value: float | str) -> Variable:
    return Variable(np.array(0.0), [value]) if isinstance(value, str) else Variable(np.array(float(value)))


def _numbers(one: Variable) -> Floats:
    if one.levels is not None:
        cause = f"takes text, such as {[*one.levels, ''][0]!r}, for a number; compare it with a level, by `==`"
        raise InputError(cause)
    return one.values


def _folded(function: Callable[[Variable, Variable], Variable], *arguments: Variable) -> Variable:
    return reduce(function, arguments)


def _applied(function: Callable[..., Any], *arguments: Variable) -> Variable:
    values = np.broadcast_arrays(*map(_numbers, arguments))
    found = np.asarray(function(*values), float)
    is_missing, is_lost = np.isnan(values).any(0), np.isinf(values).any(0)
    return Variable(np.where(is_missing, np.nan, np.where(is_lost | ~np.isfinite(found), np.inf, found)))


def _logic(settling: bool, *arguments: Variable) -> Variable:
    """Give `or` if one true value is `settling`, and else `and`. That holds whatever the others are."""
    values = np.array(np.broadcast_arrays(*map(_numbers, arguments)))
    is_settled = (np.isfinite(values) & ((values != 0) == settling)).any(0)
    return Variable(np.where(is_settled, settling, _applied(lambda *_: not settling, *arguments).values))


def _in_common(*texts: Variable) -> tuple[tuple[str, ...], list[Floats]]:
    """Number the categories of several columns alike."""
    levels = ordered_levels(level for one in texts for level in one.levels or ())
    codes = [np.array([*map(levels.index, one.levels or ()), 0]) for one in texts]
    places = (np.nan_to_num(one.values, nan=-1, posinf=-1).astype(int) for one in texts)
    return levels, [
        np.where(np.isfinite(one.values), own[at], one.values)
        for one, own, at in zip(texts, codes, places, strict=True)
    ]


def _compared(function: Callable[..., Any], left: Variable, right: Variable) -> Variable:
    if any(not one.values.ndim and np.isnan(one.values) for one in (left, right)):
        raise InputError("compares with NA, which is never true; use is_missing()")
    if left.levels is None and right.levels is None:
        return _applied(function, left, right)
    if function not in (np.equal, np.not_equal):
        raise InputError("compares text by size; use `==`, `!=` or `in`")
    column, other = sorted((left, right), key=lambda one: -one.values.ndim)
    if other.levels is None and not other.values.ndim:  # as numbers that `tables.categorical` has made labels
        other = _constant(f"{other.values:.15g}")
    if column.levels is None or other.levels is None:
        raise InputError(f"compares numbers with text, such as {[*(column.levels or other.levels or ()), ''][0]!r}")
    if column.values.ndim and not other.values.ndim and other.levels[0] not in column.levels:
        known = ", ".join(map(repr, column.levels[:20]))
        raise InputError(f"compares a column with {other.levels[0]!r}, but its levels are {known}")
    return _applied(function, *map(Variable, _in_common(column, other)[1]))


def _chosen(condition: Variable, *branches: Variable) -> Variable:
    levels, values = None, [one.values for one in branches]
    if any(one.levels is not None for one in branches):
        if any(one.levels is None and not np.isnan(one.values).all() for one in branches):
            raise InputError("gives text in one case, and a number in the other")
        levels, values = _in_common(*branches)
    flags = _numbers(condition)
    return Variable(np.where(np.isfinite(flags), np.where(flags != 0, *values), flags), levels)
