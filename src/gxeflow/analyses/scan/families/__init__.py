"""The kinds of trait that a scan takes. Each is a `Family`, in a module that imports torch only on use."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from gxeflow.analyses.scan.family import Family
from gxeflow.arrays import Floats

# A trait belongs to the first that takes it.
NAMES = ("logistic", "linear")
FAMILIES: dict[str, type[Family]] = {name: import_module(f"{__name__}.{name}").FAMILY for name in NAMES}


def family_name(trait: Floats, *, is_quantitative: bool = False) -> str:
    return "linear" if is_quantitative else next(name for name, family in FAMILIES.items() if family.takes(trait))


def family_of(trait: Floats, options: Mapping[str, Any], *, is_quantitative: bool = False) -> Family:
    return FAMILIES[family_name(trait, is_quantitative=is_quantitative)].of(options)
