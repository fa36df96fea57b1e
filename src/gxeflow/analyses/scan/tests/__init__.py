"""The tests that a scan makes of each variant. Each is a `VariantTest`, in a module that imports torch only on use."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib import import_module
from itertools import groupby

from gxeflow.analyses.scan.column import Column, Layout, VariantTest
from gxeflow.analyses.scan.tests import interaction

# In the order of their columns, so a new one goes last.
NAMES = ("interaction", "strata", "exposure", "calls", "levels", "variance", "curve", "three_df", "two_step")
TESTS: list[VariantTest] = [import_module(f"{__name__}.{name}").TEST for name in NAMES]
COLUMNS = {column.name: column for test in TESTS for column in test.columns}


def chosen(asked: Collection[str]) -> list[VariantTest]:
    """List the tests that every scan makes, and those that are `asked` for."""
    return [test for test in TESTS if not test.asked_as or test.asked_as in asked]


def columns_of(layout: Layout) -> Iterator[Column]:
    """List the columns of one scan's files. Neighbours that go by stratum are repeated together for each."""
    present = [column for test in chosen(layout.tests) for column in test.columns if column.when(layout)]
    if not layout.has_exposure:
        further = (column for column in present if column not in interaction.COLUMNS and not column.by)
        present = [*interaction.WITHOUT_EXPOSURE, *further]
    for by, neighbours in groupby(present, key=lambda column: column.by):
        if by in (None, "term"):
            yield from neighbours
            continue
        own = list(neighbours)
        for place, stratum in layout.strata.items():
            if by == "level" and stratum.in_class:
                continue
            yield from (replace(column, name=column.name.format(stratum.name), stratum=place) for column in own)
