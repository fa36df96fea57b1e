"""What one call of `gpuls` asks for. Its two command lines give `-g` different meanings, so each has a parser."""

import argparse
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gxeflow import __version__
from gxeflow.errors import InputError

Action = Literal["Ab", "ls", "slow", "one step"]


log = logging.getLogger(__name__)

R_OUTPUTS = (".rdata", ".rda")
_ACTION_PREFIX = "--compute-"
# For each switch: its spelling in the wrapper, its spellings in gpuls.py, and its help.
_SWITCHES = {
    "intercept": ("-i", ("-i", "--intercept"), "add an intercept"),
    "interaction": ("-n", ("-n", "--interaction"), "add GxE, for each column of E"),
    "environment": ("-t", ("-t", "--environment"), "add E"),
    "rank_g": ("-q", ("-qx", "--quantile-x"), "rank-normalise G"),
    "rank_e": ("-r", ("-qe", "--quantile-e"), "rank-normalise E"),
    "rank_gxe": ("-s", ("-qi", "--quantile-interaction"), "rank-normalise GxE"),
    "precondition": ("-p", ("-p", "--precondition"), "changes nothing, as every solve is preconditioned"),
}
_X_HELP, _Y_HELP, _E_HELP = "genotypes G, a row a sample", "traits, a column each", "exposures, a column each"


class SampleError(InputError):
    """Two inputs do not hold the same samples, which has an exit code of its own."""


@dataclass(frozen=True)
class Terms:
    """Which terms stand beside G, and which are rank-normalised.

    With `pairs_columns`, an E as wide as G multiplies it column by column, as NumPy does in gpuls.py.
    """

    intercept: bool
    interaction: bool
    environment: bool
    rank_g: bool
    rank_e: bool
    rank_gxe: bool
    pairs_columns: bool


@dataclass(frozen=True)
class Request:
    """The action, terms and files of one call. `ab` is read by the action `ls`, and written by `one step`."""

    action: Action
    terms: Terms
    x: Path
    y: Path
    e: Path | None
    output: Path
    arguments: tuple[str, ...]
    ab: Path | None = None
    gpu_count_file: Path | None = None
    coefficient_tests: bool = False


def parse(arguments: list[str]) -> Request:
    is_staged = any(argument.startswith(_ACTION_PREFIX) for argument in arguments)
    request = _staged(arguments) if is_staged else _one_step(arguments)
    terms = request.terms
    if request.e is None and (terms.interaction or terms.environment):
        log.warning("without -e there is no E, so -n and -t add nothing")
        return replace(request, terms=replace(terms, interaction=False, environment=False))
    if request.e is not None and not (terms.interaction or terms.environment):
        log.warning("%s is not in the model: -t adds E, and -n adds GxE", request.e)
    return request


def _staged(arguments: list[str]) -> Request:
    options = _staged_parser().parse_args(arguments)
    # Left to argparse, these would exit with 2, where gpuls.py exits with 1.
    for name in ("X", "y", "Ab") if options.action == "ls" else ("X", "y"):
        if getattr(options, name) is None:
            raise InputError(f"{_ACTION_PREFIX}{options.action} needs -{name} FILE")
    if options.o.suffix.lower() != ".h5":
        raise InputError(f"the output of {_ACTION_PREFIX}{options.action} must end in .h5", file=options.o)
    return Request(
        options.action,
        _terms(options, pairs_columns=True),
        options.X,
        options.y,
        options.e,
        options.o,
        tuple(arguments),
        ab=options.Ab if options.action == "ls" else None,
        gpu_count_file=options.gpu_guess if options.action == "Ab" else None,
        coefficient_tests=options.action == "slow",
    )


def _one_step(arguments: list[str]) -> Request:
    parser = _one_step_parser()
    if {"-X", "-Ab"}.intersection(arguments) and not {"-h", "--help"}.intersection(arguments):
        raise InputError("-X and -Ab go with --compute-Ab, --compute-ls or --compute-slow; in one step, use -x")
    options = parser.parse_args(arguments)
    if options.o.suffix.lower() not in (".h5", *R_OUTPUTS):
        raise InputError("the output must end in .RData or .h5", file=options.o)
    return Request(
        "one step",
        _terms(options, pairs_columns=False),
        options.x,
        options.y,
        options.e,
        options.o,
        tuple(arguments),
        ab=options.o.with_suffix(".Ab.h5") if options.k else None,
        coefficient_tests=options.g,
    )


def _terms(options: argparse.Namespace, *, pairs_columns: bool) -> Terms:
    switches = {name: getattr(options, name) for name in _SWITCHES if name != "precondition"}
    return Terms(**switches, pairs_columns=pairs_columns)


def _optional_path(text: str) -> Path | None:
    """A path, or None for the empty text: scripts pass an unset variable, as in -e "$E", to mean none."""
    return Path(text) if text else None


def _staged_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuls", description="Least squares in stages, as gpuls.py does it.")
    for action, summary in {
        "Ab": "write A = X'X / n and b = X'y / n",
        "ls": "solve the A and b of -Ab, and write the fit",
        "slow": "fit in one go, with a t test of each coefficient",
    }.items():
        parser.add_argument(_ACTION_PREFIX + action, dest="action", action="store_const", const=action, help=summary)
    parser.add_argument("-X", type=_optional_path, metavar="FILE", help=_X_HELP)
    parser.add_argument("-y", type=_optional_path, metavar="FILE", help=_Y_HELP)
    parser.add_argument("-e", type=_optional_path, metavar="FILE", help=_E_HELP)
    parser.add_argument("-Ab", type=_optional_path, metavar="FILE", help="what --compute-Ab wrote")
    parser.add_argument("-o", type=Path, metavar="FILE", required=True, help="the .h5 file to write")
    parser.add_argument(
        "-g", "--gpu-guess", type=_optional_path, metavar="FILE", help="where --compute-Ab writes the GPUs to ask for"
    )
    for name, (_, spellings, summary) in _SWITCHES.items():
        parser.add_argument(*spellings, dest=name, action="store_true", help=summary)
    return parser


def _one_step_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuls",
        description="Least squares of y on [1, G, GxE, E], on the visible GPUs or else on the CPU.",
        epilog="With --compute-Ab, --compute-ls or --compute-slow, the options are those of gpuls.py instead: "
        "see `gpuls --compute-Ab --help`.",
    )
    parser.add_argument("--version", action="version", version=f"gpuls (gxeflow {__version__})")
    parser.add_argument("-x", type=Path, metavar="FILE", required=True, help=_X_HELP)
    parser.add_argument("-y", type=Path, metavar="FILE", required=True, help=_Y_HELP)
    parser.add_argument("-e", type=_optional_path, metavar="FILE", help=_E_HELP)
    parser.add_argument("-o", type=Path, metavar="FILE", required=True, help="the .RData or .h5 file to write")
    for name, (spelling, _, summary) in _SWITCHES.items():
        parser.add_argument(spelling, dest=name, action="store_true", help=summary)
    parser.add_argument("-g", action="store_true", help="add a p-value for each coefficient")
    parser.add_argument("-k", action="store_true", help="keep A and b beside the output, as STEM.Ab.h5")
    for spelling in ("-a", "-b", "-d"):
        parser.add_argument(spelling, type=float, metavar="NUMBER", help="ignored")
    return parser
