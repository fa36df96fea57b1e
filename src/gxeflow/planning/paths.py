"""Where everything is under the output folder. Given wildcards in place of keys, these are the rules' patterns."""

from dataclasses import dataclass
from pathlib import Path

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
)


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
        return [*map(self.table, TABLES), self.coefficients, self.provenance]

    def log(self, rule: str, *keys: str) -> Path:
        return self.output / "logs" / rule / f"{'.'.join(keys) or rule}.log"

    def plan(self, plan: str) -> Path:
        return self.work / "plan" / f"{plan}.json"

    def cohort(self, plan: str) -> Path:
        return self.work / "plan" / f"{plan}.h5"

    def description(self, store: str) -> Path:
        return self.work / "descriptions" / f"{store}.h5"

    def store(self, store: str) -> Path:
        return self.work / "stores" / f"{store}.h5"

    def block_list(self, cut: str) -> Path:
        return self.work / "blocks" / f"{cut}.json"

    def block_variants(self, cut: str) -> Path:
        return self.work / "blocks" / f"{cut}.h5"

    def ancestry(self, ancestry: str) -> Path:
        return self.work / "ancestry" / f"{ancestry}.h5"

    def recipe(self, model: str) -> Path:
        return self.work / "recipes" / f"{model}.h5"

    def targets(self, batch: str) -> Path:
        return self.work / "targets" / f"{batch}.h5"

    def matrix(self, model: str, block: str) -> Path:
        return self.work / "A" / f"{model}.{block}.h5"

    def vectors(self, model: str, block: str, batch: str, hardware: str) -> Path:
        return self.work / "b" / f"{model}.{block}.{batch}.{hardware}.h5"

    def gpu_count(self, model: str, block: str, batch: str, hardware: str) -> Path:
        return self.vectors(model, block, batch, hardware).with_suffix(".gpus")

    def fit(self, model: str, block: str, batch: str) -> Path:
        return self.work / "fits" / f"{model}.{block}.{batch}.h5"

    def tour_done(self, tour: str) -> Path:
        return self.work / "tours" / f"{tour}.done"

    def null_fits(self, group: str) -> Path:
        return self.work / "nulls" / f"{group}.h5"

    def scanned(self, group: str, chunk: str) -> Path:
        return self.work / "chunks" / f"{group}.{chunk}.h5"

    def scan_digest(self, table: str) -> Path:
        return self.work / "tables" / f"{table}.json"

    def scan_points(self, table: str) -> Path:
        return self.work / "tables" / f"{table}.h5"

    def scan_file(self, table: str, number: int) -> Path:
        """The summary copies this into `scans`, under the name that the digest gives."""
        return self.work / "tables" / f"{table}.file{number}"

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

    def summary_done(self, summary: str) -> Path:
        return self.work / "summary" / f"{summary}.done"
