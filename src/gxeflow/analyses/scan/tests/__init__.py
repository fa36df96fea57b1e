"""The tests that a scan makes of each variant. Each is a `VariantTest`, in a module that imports torch only on use."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from itertools import groupby

from gxeflow.analyses.scan.column import Column, Layout, VariantTest

# In the order of their columns, so a new one goes last.
NAMES = ("interaction", "strata", "exposure", "calls", "levels")
TESTS: list[VariantTest] = [import_module(f"{__name__}.{name}").TEST for name in NAMES]
COLUMNS = {column.name: column for test in TESTS for column in test.columns}


def columns_of(layout: Layout) -> Iterator[Column]:
    """List the columns of one scan's files. Neighbours that go by stratum are repeated together for each."""
    present = (column for column in COLUMNS.values() if column.when(layout))
    for by, neighbours in groupby(present, key=lambda column: column.by):
        if by in (None, "term"):
            yield from neighbours
            continue
        own = list(neighbours)
        for place, stratum in layout.strata.items():
            if by == "level" and stratum.in_class:
                continue
            yield from (replace(column, name=column.name.format(stratum.name), stratum=place) for column in own)
