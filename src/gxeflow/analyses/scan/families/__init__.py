"""The kinds of trait that a scan takes. Each is a `Family`, in a module that imports torch only on use."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from gxeflow.analyses.scan.family import Family
from gxeflow.arrays import Floats

# A trait that has no type belongs to the first that takes it.
NAMES = ("logistic", "linear", "cox", "ordinal", "count", "repeated")
FAMILIES: dict[str, type[Family]] = {name: import_module(f"{__name__}.{name}").FAMILY for name in NAMES}


def family_name(trait: Floats, kind: str | None = None) -> str:
    return next(name for name, one in FAMILIES.items() if (one.declared_as == kind if kind else one.takes(trait)))


def family_of(trait: Floats, options: Mapping[str, Any], kind: str | None = None) -> Family:
    return FAMILIES[family_name(trait, kind)].of(options)
