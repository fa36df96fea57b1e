"""The rows of a table in long format, in which a sample has one for each visit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.cohort.variables import Variable, restricted
from gxeflow.files.jit import compiled

SAMPLES_IN_CACHE = 512


@dataclass(frozen=True)
class Visits:
    """Each row's sample, in ascending order, and its time, which ascends within a sample."""

    samples: Integers
    times: Floats

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def starts(self) -> Integers:
        """The first row of each sample that has any."""
        return np.flatnonzero(np.diff(self.samples, prepend=-1))

    @cached_property
    def stops(self) -> Integers:
        return np.append(self.starts[1:], len(self))

    def sums(self, values: Floats) -> Floats:
        """Add up [rows, …] by sample."""
        return np.add.reduceat(values.T, self.starts, axis=-1).T

    def sums_of_products(self, left: Floats, right: Floats, samples: slice = slice(0, None)) -> Floats:
        """Add up by sample each column of `left` times each of `right`, as [left's × right's, those `samples`]."""
        starts, stops = self.starts[samples], self.stops[samples]
        found = np.empty((left.shape[1], right.shape[1], len(starts)))
        compiled(_sum_products)(found, np.ascontiguousarray(left.T), np.ascontiguousarray(right.T), starts, stops)
        return found.reshape(-1, len(starts))

    def means(self, values: Floats) -> Floats:
        return (self.sums(values).T / (self.stops - self.starts)).T

    def firsts(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give each row the value of its sample's first."""
        return np.repeat(values[self.starts], self.stops - self.starts, axis=0)

    def of_some(self, rows: Flags) -> "Visits":
        """Keep some rows, and number the samples that are left from 0."""
        return Visits(np.cumsum(np.diff(self.samples[rows], prepend=-1) > 0) - 1, self.times[rows])

    def have_any(self, rows: Flags, n_samples: int) -> Flags:
        return np.bincount(self.samples[rows], minlength=n_samples) > 0


def _sum_products(found: Floats, left: Floats, right: Floats, starts: Integers, stops: Integers) -> None:
    for first in range(0, len(starts), SAMPLES_IN_CACHE):
        for one in range(len(left)):
            for other in range(len(right)):
                weights, values, sums = left[one], right[other], found[one, other]
                for sample in range(first, min(first + SAMPLES_IN_CACHE, len(starts))):
                    total = 0.0
                    for row in range(np.uint64(starts[sample]), np.uint64(stops[sample])):
                        total += weights[row] * values[row]
                    sums[sample] = total


def samples_of_rows(matched: Integers, owners: Integers) -> Integers:
    """Give each row's genotyped sample, or −1.

    `owners` has each row's place among the table's distinct IDs, and `matched` each sample's, or −1.
    """
    samples = np.full(owners.max(initial=-1) + 1, -1)
    samples[matched[matched >= 0]] = np.flatnonzero(matched >= 0)
    return samples[owners]


@dataclass(frozen=True)
class LongTable:
    """The visits of a cohort's samples, with the `columns` that have a value for each."""

    visits: Visits = field(default_factory=lambda: Visits(np.empty(0, np.int64), np.empty(0)))
    columns: Mapping[str, Variable] = field(default_factory=dict)

    @classmethod
    def of(
        cls, samples: Integers, columns: Mapping[str, Variable], time: str, fault: Callable[[Integers, str], Exception]
    ) -> "LongTable":
        """Sort the rows that have a time and a sample, which is not −1. `fault` makes the error about some rows."""
        rows, times = np.flatnonzero(samples >= 0), columns[time]
        if times.levels is not None:
            shown = ", ".join(map(repr, times.levels[:3]))
            raise fault(rows[:1], f"needs each visit's time as a number, such as an age, but the column has {shown}")
        rows = rows[~np.isnan(times.values[rows])]
        rows = rows[np.lexsort((times.values[rows], samples[rows]))]
        for at in np.flatnonzero((np.diff(samples[rows]) == 0) & (np.diff(times.values[rows]) == 0))[:1].tolist():
            raise fault(rows[at : at + 2], f"has the visit {times.values[rows[at]]:g} twice")
        return cls(Visits(samples, times.values), columns).taking(rows)

    def taking(self, rows: Integers) -> "LongTable":
        columns = {name: Variable(one.values[rows], one.levels, one.is_ordered) for name, one in self.columns.items()}
        return LongTable(Visits(self.visits.samples[rows], self.visits.times[rows]), columns)

    def by_visit(self, name: str, by_sample: Mapping[str, Variable]) -> Variable:
        """Give a column's value at every visit, whether it is this table's or one of those `by_sample`."""
        if name in self.columns:
            return self.columns[name]
        return Variable(by_sample[name].values[self.visits.samples], by_sample[name].levels)

    def among(self, rows: Flags, names: Sequence[str], by_sample: Mapping[str, Variable]) -> dict[str, Variable]:
        owners = self.visits.samples[places := np.flatnonzero(rows)]
        sources = (
            (self.columns[name], places) if name in self.columns else (by_sample[name], owners) for name in names
        )
        matrix = np.empty((len(names), len(places)))
        return {name: restricted(*source, out) for name, source, out in zip(names, sources, matrix, strict=True)}

    def first_known(self, name: str, n_samples: int) -> Variable:
        """Give each sample the value of its first visit that has one."""
        column, values = self.columns[name], np.full(n_samples, np.nan)
        rows = np.flatnonzero(~np.isnan(column.values))
        rows = rows[np.diff(self.visits.samples[rows], prepend=-1) > 0]
        values[self.visits.samples[rows]] = column.values[rows]
        return Variable(values, column.levels, column.is_ordered)


NOT_LONG = LongTable()
