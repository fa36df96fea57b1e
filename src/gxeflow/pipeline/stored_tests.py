"""A scan's results by block, as they are kept in the store of pieces."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gxeflow.analyses.scan.results import ScanResults
from gxeflow.arrays import Flags
from gxeflow.files.hdf5 import provenance_of
from gxeflow.genotypes.quality import Quality
from gxeflow.pipeline.pieces import Pieces, address
from gxeflow.pipeline.tasks import Part, ScanTests

PACKING_THREADS = 4  # which keep up with a card


class TestedBlock(NamedTuple):
    """Some scans' results for those of a block's variants that pass QC, in runs that whoever takes them joins.

    Hard calls that were screened beforehand have no `quality`. `sizes` has each scan's `n`, and any `n_cases`.
    """

    part: Part
    quality: Quality | None
    results: Mapping[ScanTests, Sequence[ScanResults]]
    sizes: Mapping[ScanTests, Mapping[str, int]]

    def of(self, tests: ScanTests) -> tuple[Flags, ScanResults]:
        """Say which variants pass, and give one scan's results for them with every column."""
        results = ScanResults.joined(self.results[tests]).with_arrays(**self.sizes[tests])
        if self.quality is None:
            return np.ones(len(results), dtype=bool), results
        return self.quality.passes, results.with_arrays(info=self.quality.info[self.quality.passes])


def store_tests(pieces: Pieces, blocks: Sequence[TestedBlock], provenance: Mapping[str, Any]) -> None:
    with (
        pieces.storing([(tests, one.part.key) for one in blocks for tests in one.results], provenance) as file,
        ThreadPoolExecutor(PACKING_THREADS) as pool,
    ):
        for part, quality, found, sizes in blocks:
            packed = pool.map(lambda runs: ScanResults.joined(runs).as_records(), found.values())
            for tests, records in zip(found, packed, strict=True):
                stored = file.create_dataset(address(tests, part.key), data=records)
                stored.attrs["sizes"] = json.dumps(sizes[tests])
            if quality and part.key not in file:
                file.create_group(part.key).update(vars(quality))


def read_some_tests(pieces: Pieces, tests: ScanTests, part: Part, rows: Sequence[int]) -> ScanResults:
    """Read some ascending rows of a block's results, to seven digits."""
    with pieces.opened(tests, part.key) as stored:
        return ScanResults.of_records(stored[list(rows)])


def read_tests(pieces: Pieces, tests: ScanTests, part: Part) -> tuple[TestedBlock, dict[str, Any]]:
    """Read one scan's results in one block, and the provenance of their file."""
    with pieces.opened(tests, part.key) as stored:
        shared = stored.file.get(part.key)
        quality = None if shared is None else Quality(**{name: values[()] for name, values in shared.items()})
        results, sizes = ScanResults.of_records(stored[()]), json.loads(stored.attrs["sizes"])
        return TestedBlock(part, quality, {tests: [results]}, {tests: sizes}), provenance_of(stored.file)
