"""The files of the output folder that are no rule's own."""

from dataclasses import dataclass
from pathlib import Path

from gxeflow.pipeline.task import File, Task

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
    "findings",
    "lead_cells",
)
RESULTS = (*(f"{name}.tsv" for name in TABLES), "coefficients.h5", "provenance.json")


@dataclass(frozen=True)
class Paths:
    output: Path

    def of(self, file: File) -> Path:
        return self.output / file.name

    def has(self, task: Task) -> bool:
        """Say whether all of a job's outputs exist."""
        return all(self.of(file).exists() for file in task.outputs)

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

    def log_of(self, kind: type[Task], key: str) -> Path:
        return self.output / "logs" / kind.rule / f"{kind.rule if kind.is_single else key}.log"

    def log(self, task: Task) -> Path:
        return self.log_of(type(task), task.key)

    @property
    def snakemake_log(self) -> Path:
        return self.output / "logs" / "snakemake.log"

    def plan(self, plan: str) -> Path:
        return self.work / "plan" / f"{plan}.json"

    def cohort(self, plan: str) -> Path:
        return self.work / "plan" / f"{plan}.h5"

    def description(self, key: str) -> Path:
        return self.work / "descriptions" / f"{key}.h5"

    @property
    def pieces(self) -> Path:
        return self.work / "pieces"

    @property
    def receipts(self) -> Path:
        return self.work / "receipts"

    @property
    def scans(self) -> Path:
        return self.output / "scan"

    @property
    def strata(self) -> Path:
        return self.output / "strata"

    def within(self, stratum: str | None) -> "Paths":
        """Give the places of one stratum's results, or with None of everyone's."""
        return Paths(self.strata / stratum) if stratum else self

    @property
    def figures(self) -> Path:
        return self.output / "figures"

    @property
    def report(self) -> Path:
        return self.output / "report.html"

    @property
    def methods(self) -> Path:
        return self.output / "methods.md"

    @property
    def provenance(self) -> Path:
        return self.output / "provenance.json"

    @property
    def headlines(self) -> Path:
        return self.work / "headlines.json"

    def drawn(self, table: Task) -> Path:
        return self.work / "drawn" / f"{table.key}.h5"

    def saved_state(self, *keys: str) -> Path:
        return self.work / "state" / f"{'.'.join(keys)}.h5"

    @property
    def failures(self) -> Path:
        return self.work / "failures"

    def failure(self, task: Task) -> Path:
        return self.failures / f"{task.rule}.{task.key}.txt"

    @property
    def slurm_job_name(self) -> Path:
        return self.work / "slurm-job-name"

    @property
    def launcher(self) -> Path:
        return self.work / "bin" / "gxeflow"
