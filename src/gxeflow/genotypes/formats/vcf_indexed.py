"""A VCF or BCF that has a .tbi or .csi index, read in place by regions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags
from gxeflow.cohort.ids import checked_ids
from gxeflow.errors import InputError
from gxeflow.files.matrix import RUN_VALUES
from gxeflow.files.workers import in_worker
from gxeflow.genotypes.encoding import Encoding, pack_codes, to_codes
from gxeflow.genotypes.formats.in_place import InPlace, Page
from gxeflow.genotypes.formats.sites import Site
from gxeflow.genotypes.formats.source import Description
from gxeflow.genotypes.formats.tabix import Index
from gxeflow.genotypes.formats.vcf import (
    DOSAGE_KEYS,
    companions,
    names_and_sites,
    open_vcf,
    record_dosages,
    record_haploid,
    records,
    site_of,
)
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import normalise_chromosome

INDEX_WINDOW = 1 << 14  # bases. A search starts at a multiple of this, so a smaller gap is not worth one
SEARCH_SECONDS_PER_SAMPLE = 0.001  # far more than passing over the records of such a window takes

_Found = tuple[list[int], Any, NDArray[np.float32]]  # some variants' rows in a page, their record, and their dosages


class Reader(InPlace):
    """Reads an indexed VCF or BCF in place. A site's address is its number among the records at its position."""

    seeks_slowly = True
    index: Path

    def __init__(self, path: Path, sample_files: Sequence[Path] = ()) -> None:
        self.path, (self.index,) = path, companions(path)
        self._names = np.array(names_and_sites(path, set())[0])
        self.n_samples, index = len(self._names), Index.read(self.index)
        with closing(open_vcf(path)) as reader:
            has_dosages = any(f"##FORMAT=<ID={key}," in reader.raw_header for key in DOSAGE_KEYS)
            self._declared = list(reader.seqnames)
        self.encoding = Encoding.FLOAT32 if has_dosages else Encoding.CALLS
        self.n_sites, self._spellings = index.n_records, dict[str, list[str]]()
        for name in index.contigs or self._declared:
            self._spellings.setdefault(normalise_chromosome(name), []).append(name)

    def describe(self) -> Description:
        samples, first = checked_ids(self._names, None, file=self.path), next(self.sites(None), None)
        chromosome = normalise_chromosome(first.chromosome) if first else None
        if first:
            Index.read(self.index).check(self.path)
        indexed = list(dict.fromkeys([*map(normalise_chromosome, self._declared), *self._spellings]))
        n_sites, are_calls = self.n_sites or sum(1 for _ in self.sites(None)), self.encoding is Encoding.CALLS or None
        return Description(self.n_samples, n_sites, samples, None, are_calls, True, chromosome, None, indexed)

    def sites(self, regions: Regions | None) -> Iterator[Site]:
        listed = names_and_sites(self.path, set())[1] if regions is None else self._in_regions(regions)
        for _, alike in groupby(listed, key=lambda site: site[:2]):
            yield from (site._replace(address=number) for number, site in enumerate(alike))

    def _in_regions(self, regions: Regions) -> Iterator[Site]:
        with closing(open_vcf(self.path)) as reader:
            for chromosome in self._spellings:
                for first, last in regions.on(chromosome):
                    yield from map(site_of, self._between(reader, chromosome, first, last))

    def _between(self, reader: Any, chromosome: str, first: int, last: int) -> Iterator[Any]:
        """Yield the records whose positions lie from `first` to `last`.

        A search also finds long records that begin earlier. cyvcf2 warns of one on a contig that the index lacks.
        """
        for name in self._spellings.get(chromosome, ()):
            search = reader(f"{name}:{max(first, 1)}-{max(last, 1)}")
            found = records(search, self.path, f" from {name}:{first}", self.n_samples * SEARCH_SECONDS_PER_SAMPLE)
            yield from (record for record in found if first <= record.POS <= last)

    def decode(self, page: Page, out: NDArray[Any]) -> None:
        for (rows, values), _ in in_worker(self.path, self._decoded, page):
            out[rows] = values

    def marked_haploid(self, page: Page) -> Flags:
        ((marks, _),) = in_worker(self.path, self._marks, page)
        return marks

    def _decoded(self, page: Page, _: object) -> Iterator[tuple[list[int], NDArray[Any]]]:
        """Yield the rows of some of the page's variants at a time, with their places in it."""
        decoded = ((rows, values) for rows, _, values in self._read(page))
        while some := list(islice(decoded, max(1, RUN_VALUES // self.n_samples))):
            values = np.concatenate([own for _, own in some]).clip(0, 2)
            codes = to_codes(values) if self.encoding is Encoding.CALLS else None
            yield [row for rows, _ in some for row in rows], values if codes is None else pack_codes(codes)

    def _marks(self, page: Page, _: object) -> Iterator[Flags]:
        return (record_haploid(record, self.n_samples) for _, record, _ in self._read(page))

    def _read(self, page: Page) -> Iterator[_Found]:
        chromosomes, positions = np.asarray(page.variants.chromosome), np.asarray(page.variants.position)
        steps = np.diff(positions)
        is_apart = (chromosomes[1:] != chromosomes[:-1]) | (steps > INDEX_WINDOW) | (steps < 0)
        reader = self.own_reader(lambda: open_vcf(self.path))
        for start, stop in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(page)]):
            found = self._between(reader, str(chromosomes[start]), int(positions[start]), int(positions[stop - 1]))
            yield from self._matched(page, range(start, stop), found)

    def _matched(self, page: Page, run: range, found: Iterable[Any]) -> Iterator[_Found]:
        unread: dict[tuple[int, int], list[int]] = {}
        positions = np.asarray(page.variants.position)
        for row in run:
            unread.setdefault((int(positions[row]), int(page.addresses[row, 0])), []).append(row)
        for position, alike in groupby(found, key=lambda record: record.POS):
            for number, record in enumerate(alike):
                if rows := unread.pop((position, number), None):
                    try:
                        values = record_dosages(record, self._names)[page.addresses[rows, 1] - 1]
                    except InputError as error:
                        raise self.fault(page, rows[0], error.cause) from None
                    yield rows, record, values
        for rows in unread.values():
            raise self.fault(page, rows[0], "is not where the index says: the file is damaged, or the index is stale")
