"""Exposures and covariates, as independent numeric columns for one set of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers, evenly_spaced, length, spans
from gxeflow.cohort.relatives import NO_RELATIVES, Relatives
from gxeflow.errors import InputError

if TYPE_CHECKING:
    from gxeflow.cohort.visits import Visits

REDUNDANT = 1e-9
TINY_LEVEL = 5
MOST_LEVELS = 1000
ROWS_IN_CACHE, PANEL = 4096, 128
PROVING_SAMPLES = 4096


@dataclass(frozen=True)
class Variable:
    """Numbers, or indices into `levels` for a categorical variable. It `is_ordered` if its source says so."""

    values: Floats
    levels: Sequence[str] | None = None
    is_ordered: bool = False


@dataclass(frozen=True)
class Covariates:
    """`values` is [samples, k], of full rank beside an intercept. `notes` says what was done to get there."""

    values: Floats
    names: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def explain(self, variables: Floats, further: Floats) -> tuple[list[bool], list[bool]]:
        """Say for each column of `variables` whether the intercept and the covariates leave nothing of it.

        The second list says whether they do so together with the `further` columns.
        """
        centred, k = _Centred.of(self.values, further, variables), self.values.shape[1]
        alone, together = (centred.swept(count)[1][-variables.shape[1] :] for count in (k, k + further.shape[1]))
        return (alone <= REDUNDANT).tolist(), (together <= REDUNDANT).tolist()


def encode_covariates(variables: Mapping[str, Variable], n_samples: int) -> Covariates:
    """Make indicators of categorical variables, and drop each column that those before it explain."""
    columns: list[tuple[str, Floats]] = []
    notes: list[str] = []
    for name, variable in variables.items():
        columns += [(name, variable.values)] if variable.levels is None else _indicators(name, variable, notes)
    matrix = _side_by_side([column for _, column in columns], n_samples)
    kept = independent_columns(matrix)
    notes += [
        f"covariate {name!r} is dropped: it is constant or follows from the covariates before it"
        for index, (name, _) in enumerate(columns)
        if index not in kept
    ]
    values = matrix if len(kept) == len(columns) else matrix[:, kept]
    return Covariates(values, tuple(columns[index][0] for index in kept), tuple(notes))


def _side_by_side(columns: Sequence[Floats], n_samples: int) -> Floats:
    """Give [samples, columns]. Those that were `restricted_together` are one matrix already."""
    whole = columns[0].base if columns else None
    rows = whole if isinstance(whole, np.ndarray) and whole.shape == (len(columns), n_samples) else np.empty((0, 0))
    if len(rows) and [one.__array_interface__ for one in columns] == [row.__array_interface__ for row in rows]:
        return rows.T
    return np.array(columns).reshape(len(columns), n_samples).T


@dataclass(frozen=True)
class _Centred:
    """The means of some columns, their norms about those, and their correlations. A constant one has zeros."""

    means: Floats
    norms: Floats
    correlations: Floats

    @classmethod
    def of(cls, *matrices: Floats) -> "_Centred":
        """Take the matrices' columns side by side. A biobank has many sample sets, so none is copied whole."""
        # One pass, about a value that is near the mean, and that makes a constant column exactly zero.
        n_samples, edges = len(matrices[0]), np.cumsum([0, *(one.shape[1] for one in matrices)])
        typical = np.concatenate([np.median(one[evenly_spaced(n_samples, 31)], axis=0) for one in matrices])
        buffer, sums = np.ones((len(typical) + 1, ROWS_IN_CACHE)), np.zeros((len(typical), len(typical) + 1))
        for rows in spans(n_samples, ROWS_IN_CACHE):
            part = buffer[:, : length(rows)]
            for one, (first, end) in zip(matrices, pairwise(edges), strict=True):
                np.subtract(one[rows].T, typical[first:end, None], out=part[first:end])
            sums += np.dot(part[:-1], part.T)  # `@` would hold Python's lock
        excess = sums[:, -1] / n_samples
        means, products = typical + excess, sums[:, :-1] - n_samples * np.outer(excess, excess)
        norms = np.sqrt(products.diagonal())
        divisors = np.where(norms > 0, norms, 1)
        return cls(means, norms, products / divisors / divisors[:, None])

    def independent(self) -> list[int]:
        return self.swept(len(self.means))[0]

    def swept(self, count: int) -> tuple[list[int], Floats]:
        """Find the independent ones of the first `count` columns, and the share of each column that they leave."""
        remainder, kept = self.correlations.copy(), []
        left = remainder.diagonal().copy()
        for panel in spans(count, PANEL):  # a Cholesky factorisation by panels, which passes over small pivots
            rows = remainder[panel, panel.start :]
            for row, index in enumerate(range(panel.start, panel.stop)):
                rows[row] -= rows[:row, row] @ rows[:row]
                if (pivot := rows[row, row]) > REDUNDANT:
                    kept.append(index)
                rows[row] *= pivot**-0.5 if pivot > REDUNDANT else 0
            later = rows[:, length(panel) :]
            remainder[panel.stop :, panel.stop :] -= later.T @ later
            left[panel.start :] -= np.einsum("ij,ij->j", rows, rows)
        return kept, left


def independent_columns(matrix: Floats) -> list[int]:
    """Find the columns of which an intercept and the independent columns before leave some variance."""
    return list(range(matrix.shape[1])) if are_plainly_independent(matrix) else _Centred.of(matrix).independent()


def are_plainly_independent(*matrices: Floats) -> bool:
    """Say whether a few of many samples prove all columns independent. A fit leaves no less of all than of those."""
    if (step := len(matrices[0]) // PROVING_SAMPLES) < 2:
        return False
    some = _Centred.of(*(one[::step] for one in matrices))
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.concatenate([np.vecdot(one.T, one.T) for one in matrices])
        try:
            left = (np.linalg.cholesky(some.correlations).diagonal() * some.norms) ** 2
        except np.linalg.LinAlgError:
            return False
    return bool((left > 10 * REDUNDANT * squares).all())


def with_intercept(*matrices: Floats) -> tuple[Floats, list[int]]:
    """Put a column of ones before the matrices' independent columns, standardised, and say which those are."""
    centred, given = _Centred.of(*matrices), [column for one in matrices for column in one.T]
    kept, n_samples = centred.independent(), len(matrices[0])
    columns = np.empty((1 + len(kept), n_samples))
    columns[0] = 1
    for column, index in zip(columns[1:], kept, strict=True):
        np.subtract(given[index], centred.means[index], out=column)
        column /= centred.norms[index] / np.sqrt(n_samples)
    return columns.T, kept


def whitened(*matrices: Floats, rows: Integers) -> Floats:
    """Give orthogonal columns of mean square 1 that span what `with_intercept` does, with the samples in an order.

    Columns that were nearly redundant are less exactly orthogonal.
    """
    centred, given = _Centred.of(*matrices), [column for one in matrices for column in one.T]
    columns = np.empty((1 + len(kept := centred.independent()), len(rows)))
    mixes = np.linalg.inv(np.linalg.cholesky(centred.correlations[np.ix_(kept, kept)]))
    columns[0], mixes = 1, mixes * np.sqrt(len(rows)) / centred.norms[kept]
    for column, index in zip(columns[1:], kept, strict=True):
        given[index].take(rows, out=column, mode="clip")
    for some in spans(len(rows), ROWS_IN_CACHE):
        columns[1:, some] = np.dot(mixes, columns[1:, some] - centred.means[kept, None])
    return columns.T


def orthonormal_basis(covariates: Floats) -> Floats:
    """Give orthonormal columns that span an intercept and the covariates [samples, k]."""
    return np.linalg.qr(with_intercept(covariates)[0])[0]


def filled_covariates(variables: Mapping[str, Variable], members: Flags) -> Floats:
    """Encode the members' covariates as numbers, with the column's mean for a missing value."""
    columns = [np.empty((int(members.sum()), 0))]
    for variable in variables.values():
        values = variable.values[members, None]
        if variable.levels is not None:
            values = np.where(np.isnan(values), np.nan, values == np.arange(1, min(MOST_LEVELS, len(variable.levels))))
        columns.append(
            np.where(np.isnan(values), np.nansum(values, 0) / max(1, (~np.isnan(values[:, :1])).sum()), values)
        )
    return np.hstack(columns)


def _indicators(name: str, variable: Variable, notes: list[str]) -> list[tuple[str, Floats]]:
    assert variable.levels is not None
    present, sizes = np.unique(variable.values.astype(np.int64), return_counts=True)
    if len(present) > MOST_LEVELS:
        cause = f"has {len(present):,} different labels, and a categorical covariate may have {MOST_LEVELS:,}"
        raise InputError(cause, place=f"column {name!r}")
    notes += [
        f"covariate {name!r} has only {size} sample{'' if size == 1 else 's'} at level {variable.levels[level]!r}"
        for level, size in zip(present.tolist(), sizes.tolist(), strict=True)
        if size < TINY_LEVEL
    ]
    if len(present) == 1:
        return [(name, variable.values)]
    return [(f"{name}={variable.levels[level]}", (variable.values == level).astype(float)) for level in present[1:]]


@dataclass(frozen=True)
class Context:
    """The exposure and the covariates of one sample set, and any relatives that are kept in it.

    An exposure with more than two categories has `exposure_levels`, and its values are indices into them.
    One written as two words has `binary_labels`, for 0 and 1. `others` has any exposures that are taken with it,
    and `conditions` any variants that a scan adjusts for. With `visits`, all but the relatives has a row for each.
    """

    exposure_name: str
    exposure: Floats
    covariates: Covariates
    exposure_levels: tuple[str, ...] = ()
    binary_labels: tuple[str, ...] = ()
    relatives: Relatives = NO_RELATIVES
    others: Mapping[str, Variable] = field(default_factory=dict)
    conditions: Mapping[str, Floats] = field(default_factory=dict)
    visits: "Visits | None" = None

    @property
    def exposures(self) -> dict[str, Floats]:
        return {self.exposure_name: self.exposure} | {name: other.values for name, other in self.others.items()}


def restricted(variable: Variable, rows: Integers, out: Floats | None = None) -> Variable:
    """Take the values at `rows`, with only the levels that they have. A missing value stays NaN."""
    values = variable.values.take(rows, out=out, mode="clip")  # the usual mode copies `out`
    if variable.levels is None:
        return Variable(values)
    known = ~np.isnan(values)
    present, values[known] = np.unique(values[known].astype(np.int64), return_inverse=True)
    return Variable(values, [variable.levels[level] for level in present])


def restricted_together(variables: Mapping[str, Variable], names: Sequence[str], rows: Integers) -> dict[str, Variable]:
    """Restrict several variables into one array, whose memory is far quicker to obtain than that of many."""
    matrix = np.empty((len(names), len(rows)))
    return {name: restricted(variables[name], rows, out) for name, out in zip(names, matrix, strict=True)}


def context_of(
    exposures: Mapping[str, Variable],
    covariates: Mapping[str, Variable],
    relatives: Relatives,
    visits: "Visits | None" = None,
) -> Context:
    """Encode the columns of one sample set. The first of the `exposures` is analysed, with any others beside it."""
    (name, exposure), *others = exposures.items()
    labels, encoded = tuple(exposure.levels or ()), encode_covariates(covariates, len(exposure.values))
    levels, binary = (labels, ()) if len(labels) > 2 else ((), labels)
    return Context(name, exposure.values, encoded, levels, binary, relatives, dict(others), visits=visits)
