"""Holding a config to the schema, with messages that name the key."""

import copy
import difflib
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError

from gxeflow.bundle import SCHEMA
from gxeflow.errors import InputError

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
BOUNDS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "more than", "exclusiveMaximum": "less than"}


@dataclass(frozen=True)
class Spelled:
    """A value that YAML took for a number, a flag or a date, such as a trait named `007` or `NO`."""

    text: str
    value: Any


@cache
def schema() -> Mapping[str, Any]:
    return yaml.safe_load(SCHEMA.read_text(encoding="utf-8"))


def validate_config(
    values: Mapping[str, Any], *, file: Path | None = None, lines: Mapping[KeyPath, int] | None = None
) -> Config:
    """A checked copy of `values`, with every default filled in."""
    config = _complete(values, schema())
    faults = list(Draft202012Validator(schema()).iter_errors(config))
    # A misspelt key also makes a required one absent, and is the more useful of the two to hear of.
    faults.sort(key=lambda fault: fault.validator != "additionalProperties")
    if faults:
        keys, cause = _explain(faults[0])
    elif set("{}") & set(config["output"]):
        keys, cause = ("output",), "may not contain braces, which Snakemake takes for wildcards"
    elif config["ancestry"]["clusters"] and not config["ancestry"]["components"]:
        keys, cause = ("ancestry", "clusters"), "clusters are found on components, so set `ancestry.components` too"
    else:
        return config | {"output": os.path.expanduser(config["output"])}  # noqa: PTH111, which raises for ~name
    line = f"line {lines[keys]}, " if lines and keys and keys in lines else ""
    name = ".".join(key for key in keys if isinstance(key, str))
    raise InputError(cause, file=file or "config", place=f"{line}key `{name}`" if name else None)


def _types(rule: Mapping[str, Any]) -> list[str]:
    types = rule.get("type", [])
    return [types] if isinstance(types, str) else types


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
        return {str(key): _complete(item, known.get(key, {})) for key, item in (defaults | dict(value)).items()}
    if isinstance(value, list | tuple):
        return [_complete(item, rule.get("items", {})) for item in value]
    if "array" in types and value is not None and not ("null" in types and value == "null"):
        return [_complete(value, rule["items"])]
    return _scalar(value, types)


def _scalar(value: Any, types: list[str]) -> Any:
    if isinstance(value, str):  # Snakemake's --config gives these as text
        if "boolean" in types and value.lower() in ("true", "false"):
            return value.lower() == "true"
        if "null" in types and value == "null":
            return None
    if isinstance(value, int | float | Path):
        value = Spelled(str(value), value)
    if value is None or "string" in types:
        return value.text if isinstance(value, Spelled) else value
    if "number" in types or "integer" in types:
        # Read from the spelling: YAML takes 1e-3 for text, and 0100 for octal.
        text = value.text if isinstance(value, Spelled) else str(value)
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                return int(number) if "integer" in types and number.is_integer() else number
        return text
    return value.value if isinstance(value, Spelled) else value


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
        case "type":
            return keys, f"must be {' or '.join(TYPE_NAMES[name] for name in _types(rule))}, not {found!r}"
        case "minimum" | "maximum" | "exclusiveMinimum" as bound:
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
