"""All that a job can reach beside its task: the files and data that the task names, and the machine."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gxeflow.files.hdf5 import open_file
from gxeflow.files.records import write_record
from gxeflow.genotypes.blocks import Labels, VariantSet
from gxeflow.genotypes.reader import Genotypes, Listed, Store
from gxeflow.pipeline import block_files
from gxeflow.pipeline.hardware import Hardware
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.pieces import Pieces, Receipt
from gxeflow.pipeline.study_data import StudyData
from gxeflow.pipeline.task import File, Task
from gxeflow.pipeline.tasks import CutBlocks, GenotypeFile, Part


@dataclass(frozen=True)
class Scope:
    """`jobs` has the job itself, and those whose outputs it needs."""

    paths: Paths
    jobs: frozenset[Task]
    data: StudyData
    pieces: Pieces
    hardware: Hardware
    checkpoint_minutes: float
    _files: ExitStack = field(default_factory=ExitStack, init=False)

    def path(self, file: File) -> Path:
        """Locate a job's output. One that the task does not name might not exist yet, or might have been deleted."""
        assert file.task in self.jobs, f"the job reads {file.name}, but does not name `{file.task.rule}` in its `needs`"
        return self.paths.of(file)

    def sign(self, receipt: File, files: Iterable[Path]) -> None:
        """End a job by listing the files that hold its work."""
        write_record(self.path(receipt), Receipt(sorted({str(path.relative_to(self.paths.output)) for path in files})))

    def kept_open(self, path: Path, kind: str) -> h5py.File:
        """Open a file until the job ends, as it may ask for thousands of blocks in turn."""
        return self._files.enter_context(open_file(path, kind))

    def close(self) -> None:
        self._files.close()

    def genotypes(self, file: GenotypeFile) -> Genotypes:
        return (Listed.of_index if file.in_place else Store)(self.path(file.convert.store), file.path)

    def blocks(self, parts: Sequence[Part]) -> list[VariantSet]:
        found = []
        for part in parts:
            whole = self._block_files[part.whole]
            files = {
                one.name: self._opened(one).with_ploidy(block_files.ploidy_in(whole, one.name)) for one in part.files
            }
            pieces, is_screened = {name: whole["pieces"][name][:] for name in files}, "means" in whole
            means = whole["means"][:] if is_screened else np.broadcast_to(np.nan, part.block.n_variants)
            found.append(VariantSet(part.block.chromosome, files, pieces, means, is_screened).part(part.places))
        return found

    def labels(self, key: str) -> Labels:
        """Read a block's labels by their digest, with any positions and alleles from the `variants` table."""
        return block_files.labels_in(self._block_files[key])

    def each_labels(self, keys: Iterable[str]) -> Iterator[Labels]:
        return map(self.labels, keys)

    @cached_property
    def _opened(self) -> Callable[[GenotypeFile], Genotypes]:
        return cache(self.genotypes)

    @cached_property
    def _block_files(self) -> Mapping[str, Any]:
        paths = (self.paths.of(job.blocks) for job in self.jobs if isinstance(job, CutBlocks))
        return ChainMap(*(self.kept_open(path, block_files.KIND) for path in paths))
