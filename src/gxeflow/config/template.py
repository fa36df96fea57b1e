"""A config to edit, written from the schema so that it cannot fall behind it."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from gxeflow.config.validation import schema

HEADER = "# A gxeflow study. Relative paths start at the working directory. Keys with a default may be deleted."
EXAMPLES = {
    "genotypes": "data/chr*.bed",
    "phenotypes": "data/traits.tsv",
    "traits": ["trait1", "trait2"],
    "exposures": ["exposure"],
    "analyses": ["robust", "scan"],
}


def commented_config() -> str:
    return "\n".join([HEADER, *_lines(schema(), "")]) + "\n"


def _lines(section: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, rule in section["properties"].items():
        choices = [str(choice) for choice in rule.get("items", rule).get("enum", []) if choice is not None]
        text = rule["description"] + f" Choices: {' | '.join(choices)}" * bool(choices)
        yield from [""] * (not indent)
        yield from textwrap.wrap(text, 100, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if "properties" in rule:
            yield f"{indent}{key}:"
            yield from _lines(rule, f"{indent}  ")
        else:
            value = rule["default"] if "default" in rule else EXAMPLES[key]
            yield f"{indent}{key}: {yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}"
