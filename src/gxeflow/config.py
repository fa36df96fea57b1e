"""The study's settings: read from YAML, checked against the schema, and completed with defaults."""

import copy
import difflib
import math
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.resolver import VersionedResolver

from gxeflow.bundle import SCHEMA
from gxeflow.errors import InputError
from gxeflow.wording import NO_EXPOSURE

Config = dict[str, Any]
KeyPath = tuple[str | int, ...]

TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "a section of keys",
    "string": "text",
}
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
BOUNDS = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "more than",
    "exclusiveMaximum": "less than",
}
TYPE_OF_KEY = {"time": "survival", "entry": "survival", "offset": "count"}

LARGEST_BYTES = 10_000_000
MOST_VALUES = 1_000_000  # aliases can make a small file expand without bound
DEEPEST = 10
MOST_ADJUSTED, MOST_JOINT, MOST_ANNOTATIONS, MOST_CONDITIONS, MOST_SCORES = 12, 40, 100, 100, 1000
_LIKE_A_FILE = re.compile(r"(?i)/|\.(txt|tsv|csv|gz|zst|bz2|xz|score|xlsx)$")

# What copying from a web page leaves. YAML would blame another line, or take it for part of a name.
_PASTED = {
    r"^```": "is a Markdown fence; remove the lines that start with ```",
    r"""^([^#'"]*[\s:,\[{-])?[\xa0\u202f]""": "has a no-break space; type an ordinary space in its place",
}

HEADER = "# A gxeflow study. Relative paths start at the working directory. Keys with a default may be deleted."
EXAMPLES = {
    "genotypes": "data/chr*.bed",
    "phenotypes": "data/traits.tsv",
    "traits": ["trait1", "trait2"],
    "exposures": ["exposure"],
    "analyses": ["robust", "scan"],
}


class _KeepsSpelling(VersionedResolver):
    """Leaves a value as text, for the schema to type: `007` and `NO` may be the names of traits."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return tag if str(tag).endswith((":null", ":merge", ":map", ":seq")) else self.DEFAULT_SCALAR_TAG


@cache
def schema() -> Mapping[str, Any]:
    return yaml.safe_load(SCHEMA.read_text(encoding="utf-8"))


@cache
def defaults() -> Config:
    """Give the default of every key that has one. The Python functions take theirs from here."""
    return _complete({}, schema())


def read_config(path: Path) -> Config:
    values, lines = _parse(path, _read(path))
    if not values:
        raise InputError("holds no settings; `gxeflow init` writes a config to edit", file=path)
    return validate_config(values, file=path, lines=lines)


def check_syntax(path: Path) -> None:
    """Refuse broken YAML, since Snakemake's own message for it names no line."""
    _parse(path, _read(path))


def recover_config(merged: Mapping[str, Any], files: Sequence[Path]) -> Config:
    """Check the config that Snakemake merged, taking each value's spelling from the file that it came from."""
    values, lines = dict(merged), dict[KeyPath, int]()
    for path in files:
        text = _read(path)
        strict, lines = _parse(path, text)
        loose = yaml.safe_load(text) or {}  # as Snakemake read it
        values |= {key: value for key, value in strict.items() if key in merged and merged[key] == loose.get(key)}
    return validate_config(values, file=files[-1] if files else None, lines=lines)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_BYTES + 1)
        if len(data) > LARGEST_BYTES:
            raise InputError(f"is over {LARGEST_BYTES:,} bytes, too large for a config", file=path)
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"the config cannot be read: {error.strerror}", file=path) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("is not UTF-8 text; save it as UTF-8", file=path, place=f"line {line}") from error


def _parse(path: Path, text: str) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    for number, line in enumerate(text.splitlines(), 1):
        for pattern, cause in _PASTED.items():
            if re.match(pattern, line):
                raise InputError(cause, file=path, place=f"line {number}")
    reader = YAML()
    reader.Resolver = _KeepsSpelling
    try:
        document = reader.load(text)
    except MarkedYAMLError as error:
        mark, cause = error.problem_mark or error.context_mark, f"is not valid YAML: {error.problem}"
        if repeated := re.match(r'found duplicate key "(.*?)"', str(error.problem)):
            cause = f"the key `{repeated[1]}` is given twice"
        hint = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
        raise InputError(cause + hint, file=path, place=f"line {mark.line + 1}" if mark else None) from error
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}", file=path) from error
    if not isinstance(document, dict | None):
        raise InputError("must hold lines of `key: value`", file=path)
    lines: dict[KeyPath, int] = {}
    for count, (keys, number) in enumerate(_lines_of(document, (), 1)):
        if count > MOST_VALUES or len(keys) > DEEPEST:
            raise InputError("is nested too deeply, or has too many values", file=path, place=f"line {number}")
        lines[keys] = number
    return dict(document or {}), lines


def _lines_of(value: Any, keys: KeyPath, line: int) -> Iterator[tuple[KeyPath, int]]:
    yield keys, line
    if isinstance(value, CommentedMap | CommentedSeq):
        for key, item in value.items() if isinstance(value, CommentedMap) else enumerate(value):
            own_line = (value.lc.data or {}).get(key, [line - 1])[0] + 1  # a merged key has none
            yield from _lines_of(item, (*keys, key), own_line)


# Checking and completing, with messages that name the key


def validate_config(
    values: Mapping[str, Any], *, file: Path | None = None, lines: Mapping[KeyPath, int] | None = None
) -> Config:
    """Make a checked copy of `values`, with every default filled in."""
    config = _complete(values, schema())
    faults = list(Draft202012Validator(schema()).iter_errors(config))
    # A misspelt key also makes a required one absent, and is the more useful of the two to hear of.
    faults.sort(key=lambda fault: fault.validator != "additionalProperties")
    if faults:
        keys, cause = _explain(faults[0])
    elif conflict := next(_conflicts(config), None):
        keys, cause = conflict
    else:
        return config | {"output": os.path.expanduser(config["output"])}  # noqa: PTH111, which raises for ~name
    line = f"line {lines[keys]}, " if lines and keys and keys in lines else ""
    name = ".".join(key for key in keys if isinstance(key, str))
    raise InputError(cause, file=file or "config", place=f"{line}key `{name}`" if name else None)


def exposures_of(config: Mapping[str, Any]) -> list[str]:
    """Name the exposures. A study that has none gets a constant in their place."""
    return config["exposures"] or [NO_EXPOSURE]


def score_files(config: Mapping[str, Any]) -> dict[str, Path]:
    """Give the `scores` that are files. A path that does not exist counts too, so that it is reported as a path."""
    paths = {name: Path(own).expanduser() for name, own in config["scores"].items() if "scores" in config["analyses"]}
    return {name: path for name, path in paths.items() if _LIKE_A_FILE.search(str(path)) or path.is_file()}


def score_columns(config: Mapping[str, Any]) -> dict[str, str]:
    files = score_files(config)
    return {name: own for name, own in config["scores"].items() if name not in files and "scores" in config["analyses"]}


def declared_type(config: Mapping[str, Any], trait: str) -> str | None:
    """Give the type that the config says a trait has, whatever its values."""
    return config["trait_types"].get(trait, {}).get("type")


def further_columns(config: Mapping[str, Any], trait: str) -> dict[str, str]:
    """Name the columns that go with a trait's own, such as its `time`, under their keys."""
    return {key: name for key, name in config["trait_types"].get(trait, {}).items() if key != "type" and name}


def _types(rule: Mapping[str, Any]) -> list[str]:
    types = rule.get("type", [])
    return [types] if isinstance(types, str) else types


def _conflicts(config: Config) -> Iterator[tuple[KeyPath, str]]:
    """Yield the faults that the schema cannot express."""
    analyses, scan, n_exposures = config["analyses"], config["scan"], len(config["exposures"])
    if set("{}") & set(config["output"]):
        yield ("output",), "may not contain braces, which Snakemake takes for wildcards"
    if not n_exposures and (analyses != ["scan"] or "variance" not in scan["tests"]):
        yield ("exposures",), "may not be empty, unless `scan` is the only analysis and `scan.tests` has `variance`"
    if config["ancestry"]["clusters"] and not config["ancestry"]["components"]:
        yield ("ancestry", "clusters"), "clusters are found on components, so set `ancestry.components` too"
    if config["samples"]["relatives"] == "keep" and [name.lower() for name in config["samples"]["kinship"] or []] == [
        "none"
    ]:
        yield ("samples", "relatives"), "relatives must be known, so remove `samples.kinship: none`"
    if config["robust"]["ridge"] == 0 and {"robust", "partition", "joint"} & set(analyses):
        remedy = "remove it, and `calibrate: false` with it, to get the default"
        yield ("robust", "ridge"), f"0 gave release 0.1.0's biased estimate, and is no longer allowed; {remedy}"
    if "scan" in analyses and scan["predictions"] and "robust" not in analyses:
        yield ("scan", "predictions"), "they are those of `robust`, so add that to `analyses`"
    if "scan" in analyses and scan["adjust_exposures"] and n_exposures > MOST_ADJUSTED:
        yield ("scan", "adjust_exposures"), f"takes at most {MOST_ADJUSTED} exposures, not {n_exposures}"
    if len(scan["condition"]) > MOST_CONDITIONS:
        yield ("scan", "condition"), f"may have {MOST_CONDITIONS}, not {len(scan['condition']):,}"
    for name in config["tables"]["reference"].keys() - {
        *config["traits"],
        *config["exposures"],
        *config["covariates"],
        *config["strata"],
    }:
        yield ("tables", "reference", name), "is not among the traits, exposures and covariates"
    for key in ("prevalence", "trait_types"):
        for name in (name for name in config[key] if name not in config["traits"]):
            yield (key, name), f"is not among the traits{_suggestion(name, config['traits'])}"
    for name in config["trait_types"]:
        kind, further = declared_type(config, name), further_columns(config, name)
        if kind != "binary" and name in config["prevalence"]:
            yield ("prevalence", name), f"is only for a binary trait, and `trait_types` makes this one {kind}"
        for key in (key for key in further if TYPE_OF_KEY[key] != kind):
            yield ("trait_types", name, key), f"is only for the type {TYPE_OF_KEY[key]}"
        if kind == "survival" and "time" not in further:
            yield ("trait_types", name), "needs `time`, the column that says when the event came or the follow-up ended"
    if "joint" in analyses and not 2 <= n_exposures <= MOST_JOINT:
        yield ("exposures",), f"`joint` takes from 2 to {MOST_JOINT} exposures, not {n_exposures}"
    if len(config["annotations"]) > MOST_ANNOTATIONS:
        yield ("annotations",), f"may have {MOST_ANNOTATIONS}, not {len(config['annotations']):,}"
    for name in config["annotations"]:
        if re.fullmatch(r"all|maf [\d.]+-[\d.]+", name):
            yield ("annotations", name), "is the name of one that is always there; choose another"
    yield from _conflicts_beyond_the_scan(config)


def _conflicts_beyond_the_scan(config: Config) -> Iterator[tuple[KeyPath, str]]:
    if "scores" in config["analyses"] and not 0 < len(config["scores"]) <= MOST_SCORES:
        yield ("scores",), f"must name from 1 to {MOST_SCORES:,} scores, such as {{cad: PGS000018.txt.gz}}"
    for name, column in score_columns(config).items():
        if column in (*config["traits"], *config["exposures"], *config["covariates"]):
            yield ("scores", name), f"{column!r} is a trait, an exposure or a covariate, so it cannot be a score too"
    if "sets" in config["analyses"]:
        own = config["sets"]
        if not (own["file"] or own["annotation"] or config["genes"]):
            yield ("sets", "file"), "is needed by `sets`, unless there are `genes`"
        if bool(own["annotation"]) != bool(own["masks"]):
            yield ("sets", "masks"), "and `sets.annotation` need each other"


def _complete(value: Any, rule: Mapping[str, Any]) -> Any:
    types = _types(rule)
    if value is None and "null" not in types:  # a key with nothing after it
        value = {} if "object" in types else [] if "array" in types else None
    if isinstance(value, Mapping):
        known = rule.get("properties", {})
        defaults = {
            key: copy.copy(inner.get("default", {}))
            for key, inner in known.items()
            if "default" in inner or "properties" in inner
        }
        other = rule.get("additionalProperties") or {}
        return {str(key): _complete(item, known.get(key, other)) for key, item in (defaults | dict(value)).items()}
    if isinstance(value, list | tuple):
        return [_complete(item, rule.get("items", {})) for item in value]
    if "array" in types and value is not None and not ("null" in types and value == "null"):
        return [_complete(value, rule["items"])]
    return _scalar(value, types)


def _scalar(value: Any, types: list[str]) -> Any:
    """Type a value from its spelling, as a file or Snakemake's --config gives it. What does not fit stays text."""
    text = str(value)
    if value is None or ("null" in types and text == "null"):
        return None
    if "boolean" in types and text.lower() in FLAGS:
        return FLAGS[text.lower()]
    if "string" not in types and ("number" in types or "integer" in types):
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                return int(number) if "integer" in types and number.is_integer() else number
    return text


def _explain(fault: ValidationError) -> tuple[KeyPath, str]:
    keys = tuple(fault.absolute_path)
    found: Any = fault.instance
    rule: Any = fault.schema
    expected: Any = fault.validator_value
    match fault.validator:
        case "additionalProperties":
            unknown = next(key for key in found if key not in rule["properties"])
            return (*keys, unknown), f"is not a known key{_suggestion(unknown, list(rule['properties']))}"
        case "required":
            return (*keys, next(key for key in expected if key not in found)), "is required"
        case "type" | "enum" if found is None:
            return keys, "has no value; give it one, or remove the key"
        case "enum":
            return keys, f"cannot be {found!r}{_suggestion(str(found), [str(item) for item in expected])}"
        case "type" if rule.get("required"):
            return keys, f"must be a section such as {{{rule['required'][0]}: …}}, not {found!r}"
        case "type":
            return keys, f"must be {' or '.join(TYPE_NAMES[name] for name in _types(rule))}, not {found!r}"
        case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" as bound:
            return keys, f"must be {BOUNDS[bound]} {expected}, not {found}"
        case "minItems" | "minLength":
            return keys, "may not be empty"
        case "uniqueItems" if isinstance(found, list):
            return keys, f"lists {next(item for item in found if found.count(item) > 1)!r} twice"
    return keys, f"cannot be {found!r}. {rule.get('description', fault.message)}"


def _suggestion(word: str, known: list[str]) -> str:
    by_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_case, n=1)
    return f"; did you mean `{by_case[nearest[0]]}`?" if nearest else f"; the choices are {', '.join(known)}"


# A config to edit, written from the schema so that it cannot fall behind it


def commented_config() -> str:
    return "\n".join([HEADER, *_commented_lines(schema(), "")]) + "\n"


def _commented_lines(section: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, rule in section["properties"].items():
        choices = [str(choice) for choice in rule.get("items", rule).get("enum", []) if choice is not None]
        text = rule["description"] + (f" Choices: {' | '.join(choices)}" if choices else "")
        if not indent:
            yield ""
        yield from textwrap.wrap(text, 100, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if "properties" in rule:
            yield f"{indent}{key}:"
            yield from _commented_lines(rule, f"{indent}  ")
        else:
            value = rule["default"] if "default" in rule else EXAMPLES[key]
            yield f"{indent}{key}: {yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}"
