"""From a scan's hits to its leads: clumping by LD, and what lies around each lead."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.centred import Centred, CentredCalls
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.stratified import Stratified
from gxeflow.arrays import Floats, Integers, evenly_spaced, spans
from gxeflow.genotypes.blocks import Labels, SampleRows, VariantSet
from gxeflow.genotypes.encoding import Encoding, packed_width

CLUMPING_SAMPLES = 10_000  # which give an r² of 0.1 to within 0.006
VARIANTS_HELD = 3000
REGION_POINTS, MOST_MEASURED, IN_LD = 400, 2000, 0.2  # the last is an r²

# Gives a run's labels, and its log p under the name of each test that is plotted.
TestReader = Callable[[int], tuple[Labels, Mapping[str, Floats]]]


class Place(NamedTuple):
    """A variant, by the number of the run in which it was scanned and its row there."""

    run: int
    row: int


class _Form(NamedTuple):
    """What the variants that are fitted together share. `rows` identifies the samples' places in their files."""

    rows: int
    are_packed: bool
    allele_counts: bool
    lacks_doses: bool


class Linkage:
    """Reads the scanned genotypes. `variants` gives those of a run, and `rows` has the scan's samples.

    Any `x_doses` multiply each sample's values on X.
    """

    def __init__(
        self,
        variants: Callable[[int], VariantSet],
        rows: SampleRows,
        stratified: Stratified,
        x_doses: Floats | None = None,
    ) -> None:
        self._x_doses = x_doses
        self._variants, self._rows, self._stratified = lru_cache(64)(variants), rows, stratified
        some = evenly_spaced(len(next(iter(rows.values()))), CLUMPING_SAMPLES)
        self._some, self._held = {key: own[some] for key, own in rows.items()}, dict[Place, NDArray[np.float32]]()

    def _parts(self, places: Sequence[Place]) -> Iterator[VariantSet]:
        for run, own in groupby(places, key=lambda place: place.run):
            yield self._variants(run).part(np.array([place.row for place in own]))

    def _packed(self, places: Sequence[Place]) -> NDArray[np.uint8]:
        """Read the hard calls at some ascending places, as far as the scan's samples go in their files."""
        pieces = [(one.files[key], key, own) for one in self._parts(places) for key, own in one.pieces.items()]
        width = packed_width(1 + self._rows[pieces[0][1]].max())
        return np.concatenate([file.read(own)[:, :width] for file, _, own in pieces])

    def _values(self, places: Sequence[Place], rows: SampleRows) -> Iterator[NDArray[np.floating[Any]]]:
        """Read the variants at some ascending places, as [variants, samples] in pieces."""
        for variants in self._parts(places):
            is_absent = rows[next(iter(variants.pieces))] < 0
            yield from (
                np.where(is_absent, np.nan, values) if is_absent.any() else values for values in variants.values(rows)
            )

    def of_lead(self, place: Place) -> tuple[Floats, Floats, bool]:
        """Give a variant's values with NaN for a gap, its values as the scan took them, and if they count alleles."""
        (values,), doses = np.vstack(list(self._values([place], self._rows)), dtype=float), self._doses(place)
        filled = np.where(np.isnan(values), np.nanmean(values), values) * (1 if doses is None else doses)
        return values, filled, self._variants(place.run).block.allele_counts

    def _doses(self, place: Place) -> Floats | None:
        return self._x_doses if self._variants(place.run).chromosome == "X" else None

    def r2(self, lead: Place, others: Sequence[Place]) -> Floats:
        """Give the r² of a lead's allele counts with each other variant's. A missing call counts as the mean."""
        (own,), runs = self._directions([lead]), spans(len(others), VARIANTS_HELD // 3)
        return np.array([np.dot(one, own) for run in runs for one in self._directions(others[run])], float) ** 2

    def _directions(self, places: Sequence[Place]) -> list[NDArray[np.float32]]:
        if len(self._held.keys() | places) > VARIANTS_HELD:
            self._held.clear()
        new, found = sorted(set(places) - self._held.keys()), list[NDArray[np.float32]]()
        for values in self._values(new, self._some):
            centred = Centred(values, [slice(0, values.shape[1])]).written_out(values.dtype)
            centred /= np.sqrt(np.vecdot(centred, centred)).clip(1e-30)[:, None]
            found += list(centred.astype(np.float32, copy=False))
        self._held |= zip(new, found, strict=True)
        return [self._held[place] for place in places]

    def effects(self, places: Sequence[Place]) -> dict[Place, list[dict[str, Any]]]:
        """Make each variant's rows of `lead_effects.tsv`."""
        alike, stratified = dict[_Form, list[Place]](), self._stratified
        for place in sorted(set(places)):
            variants = self._variants(place.run)
            (file,), block = variants.part(np.array([place.row])).pieces, variants.block
            are_packed = block.encoding is Encoding.CALLS and len(stratified.order) >= COARSE_FROM_SAMPLES
            form = _Form(id(self._rows[file]), are_packed, block.allele_counts, self._doses(place) is None)
            alike.setdefault(form, []).append(place)
        found = dict[Place, list[dict[str, Any]]]()
        for form, own in alike.items():
            rows = next(rows for rows in self._rows.values() if id(rows) == form.rows)[stratified.order]
            doses = self._doses(own[0])
            by_sample = stratified.runs, None if doses is None else doses[stratified.order]
            for run in spans(len(own), stratified.calls_at_once if form.are_packed else stratified.at_once):
                if form.are_packed:
                    z: Centred = CentredCalls(self._packed(own[run]), rows, *by_sample)
                else:
                    z = Centred(
                        np.concatenate(list(self._values(own[run], dict.fromkeys(self._rows, rows)))), *by_sample
                    )
                found |= zip(own[run], stratified.rows(z, allele_counts=form.allele_counts), strict=True)
        return found


def clump(
    log_p: Floats,
    chromosome: NDArray[np.str_],
    position: Floats,
    distance: float,
    are_linked: Callable[[int, Integers], NDArray[np.bool_]] | None = None,
) -> Iterator[tuple[int, int]]:
    """Yield each lead with the size of its clump, strongest first.

    A lead takes the free variants within `distance` that are linked to it. A variant with no position stands alone.
    """
    free = np.ones(len(log_p), dtype=bool)
    for lead in np.argsort(log_p, kind="stable").tolist():
        if free[lead]:
            free[lead] = False
            near = np.flatnonzero(free & (np.abs(position - position[lead]) <= distance))
            near = near[chromosome[near] == chromosome[lead]]
            near = near[are_linked(lead, near)] if are_linked and len(near) else near
            free[near] = False
            yield lead, 1 + len(near)


def region_around(
    lead: Place, position: int, runs: Mapping[int, tuple[Labels, Floats]], reach: float, linkage: Linkage | None
) -> dict[str, list[Any]]:
    """Pick the points of a regional plot: the lead, all in LD with it, the strongest, and an even sample of the rest.

    `runs` has the labels and the log p of those that may hold any. `counts` says how many variants lie within reach,
    and for how many of the strongest the LD was measured.
    """
    found = list[tuple[float, Place, str, int]]()
    for run, (labels, log_p) in runs.items():
        rows = np.flatnonzero((np.abs(labels["position"] - position) <= reach) & ~np.isnan(log_p))
        columns = (column.tolist() for column in (log_p[rows], rows, labels["id"][rows], labels["position"][rows]))
        found += [(own, Place(run, row), str(name), at) for own, row, name, at in zip(*columns, strict=True)]
    found.sort(key=lambda point: (point[1] != lead, point[0]))
    r2 = dict[Place, float]()
    if linkage:
        measured = [point[1] for point in found[:MOST_MEASURED]]
        r2.update(zip(measured, linkage.r2(lead, measured).tolist(), strict=True))
    strong, weak = found[: REGION_POINTS // 2], found[REGION_POINTS // 2 : MOST_MEASURED if linkage else None]
    weak.sort(key=lambda point: point[1])
    step = 1 + len(weak) // (REGION_POINTS // 2)
    weak = [point for at, point in enumerate(weak) if not at % step or r2.get(point[1], 0) >= IN_LD]
    log_ps, places, names, positions = zip(*strong, *weak, strict=True)
    heights = (np.clip(log_ps, -1e9, 0) / -np.log(10)).tolist()
    points = {"id": list(names), "position": list(positions), "height": heights, "counts": [len(found), len(r2)]}
    return points | ({"r2": list(map(r2.__getitem__, places))} if linkage else {})
