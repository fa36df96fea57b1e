"""The files of the output folder that are no rule's own, and the keys that name those that are.

A key is a hash of everything that a file's content depends on. A changed input therefore asks for another file, an
unchanged one finds its file, and none can be stale.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gxeflow.arrays import spans
from gxeflow.errors import InputError

TABLES = (
    "variance",
    "variance_by_chromosome",
    "blocks",
    "samples",
    "notes",
    "missing",
    "lead_variants",
    "inflation",
    "ancestry",
    "lead_effects",
)
RESULTS = (*(f"{name}.tsv" for name in TABLES), "coefficients.h5", "provenance.json")


# Raise this when the same inputs would give other numbers, so that earlier results are not reused.
METHOD_VERSION = 1
KEY_PATTERN = "[0-9a-f]{16}"


@dataclass(frozen=True)
class Paths:
    output: Path

    @property
    def work(self) -> Path:
        return self.output / "work"

    def table(self, name: str) -> Path:
        return self.output / f"{name}.tsv"

    @property
    def coefficients(self) -> Path:
        return self.output / "coefficients.h5"

    @property
    def results(self) -> list[Path]:
        return [self.output / name for name in RESULTS]

    def log(self, rule: str, *keys: str) -> Path:
        return self.output / "logs" / rule / f"{'.'.join(keys) or rule}.log"

    @property
    def snakemake_log(self) -> Path:
        return self.output / "logs" / "snakemake.log"

    def plan(self, plan: str) -> Path:
        return self.work / "plan" / f"{plan}.json"

    def cohort(self, plan: str) -> Path:
        return self.work / "plan" / f"{plan}.h5"

    def description(self, store: str) -> Path:
        return self.work / "descriptions" / f"{store}.h5"

    def first_contents(self, genotypes: str) -> Path:
        return self.work / "contents" / f"{genotypes}.json"

    @property
    def summed_fits(self) -> Path:
        return self.work / "sums"

    @property
    def scanned(self) -> Path:
        return self.work / "scanned"

    @property
    def scans(self) -> Path:
        return self.output / "scan"

    @property
    def figures(self) -> Path:
        return self.output / "figures"

    @property
    def report(self) -> Path:
        return self.output / "report.html"

    @property
    def provenance(self) -> Path:
        return self.output / "provenance.json"

    @property
    def headlines(self) -> Path:
        return self.work / "headlines.json"

    def published(self, folder: Path) -> Path:
        """The list of gxeflow's own files in `scans` or `figures`. It must outlive `work`, as they do."""
        return self.output / f".{folder.name}.json"

    @property
    def lent(self) -> Path:
        return self.work / "lent.json"

    def drawn(self, table: str) -> Path:
        return self.work / "drawn" / f"{table}.h5"

    def saved_state(self, *keys: str) -> Path:
        return self.work / "state" / f"{'.'.join(keys)}.h5"

    def failure(self, rule: str, *keys: str) -> Path:
        return self.work / "failures" / f"{'.'.join([rule, *keys])}.txt"

    @property
    def slurm_job_name(self) -> Path:
        return self.work / "slurm-job-name"

    @property
    def launcher(self) -> Path:
        return self.work / "bin" / "gxeflow"


def key_of(*parts: Any) -> str:
    """The parts are JSON values and NumPy arrays."""
    return hashlib.sha256(
        json.dumps([METHOD_VERSION, *parts], sort_keys=True, default=_fingerprint).encode()
    ).hexdigest()[:16]


def _fingerprint(array: Any) -> list[Any]:
    digest = hashlib.sha256()
    # Another order is copied in pieces that stay in the cache. Unlike `tobytes`, a copy lets other threads run.
    for part in [array] if array.flags.c_contiguous else (array[rows].copy() for rows in spans(len(array), 4096)):
        digest.update(part)
    return [array.dtype.str, array.shape, digest.hexdigest()]


def table_key(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return key_of(str(path), hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from error
