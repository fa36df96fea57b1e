"""Reading a config file more strictly than YAML does: no repeated keys, and names that stay text."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from gxeflow.config.validation import Config, KeyPath, Spelled, validate_config
from gxeflow.errors import InputError

LARGEST_BYTES = 10_000_000
MOST_VALUES = 1_000_000  # aliases can make a small file expand without bound
DEEPEST = 10

# What copying from a web page leaves. YAML would blame another line, or take it for part of a name.
_PASTED = {
    r"^```": "is a Markdown fence; remove the lines that start with ```",
    r"""^([^#'"]*[\s:,\[{-])?[\xa0\u202f]""": "has a no-break space; type an ordinary space in its place",
}


def read_config(path: Path) -> Config:
    values, lines = _parse(path, _read(path))
    if not values:
        raise InputError("holds no settings; `gxeflow init` writes a config to edit", file=path)
    return validate_config(values, file=path, lines=lines)


def check_syntax(path: Path) -> None:
    """Snakemake's own message for broken YAML names no line."""
    _parse(path, _read(path))


def recover_config(merged: Mapping[str, Any], files: Sequence[Path]) -> Config:
    """Check the config that Snakemake merged, taking each value's spelling from the file that it came from."""
    values, lines = dict(merged), dict[KeyPath, int]()
    for path in files:
        text = _read(path)
        strict, lines = _parse(path, text)
        loose = yaml.safe_load(text) or {}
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
    try:
        reader = _Reader(path, text)
        root = reader.get_single_node()
        values = {} if root is None else reader.value_of(root, ())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
        place = f"line {mark.line + 1}" if mark else None
        raise InputError(f"is not valid YAML: {error.problem}{hint}", file=path, place=place) from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}", file=path) from error
    if not isinstance(values, dict):
        raise InputError("must hold lines of `key: value`", file=path)
    return values, reader.lines


class _Reader(yaml.SafeLoader):
    def __init__(self, path: Path, text: str) -> None:
        super().__init__(text)
        self.path, self._count = path, 0
        self.lines: dict[KeyPath, int] = {}

    def value_of(self, node: yaml.Node, keys: KeyPath) -> Any:
        self._count += 1
        if self._count > MOST_VALUES or len(keys) > DEEPEST:
            raise self._fault(node, "is nested too deeply, or has too many values")
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value_of(item, (*keys, index)) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            value = self.construct_object(node)
            return value if value is None or isinstance(value, str) else Spelled(node.value, value)
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise self._fault(key, f"the key `{name}` is given twice")
            seen.add(name)
        self.flatten_mapping(node)
        self.lines |= {(*keys, str(key.value)): key.start_mark.line + 1 for key, _ in node.value}
        return {str(key.value): self.value_of(item, (*keys, str(key.value))) for key, item in node.value}

    def _fault(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(cause, file=self.path, place=f"line {node.start_mark.line + 1}")
