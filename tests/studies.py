"""Running whole studies: through the real commands, or job by job in this process, which is much quicker."""

import copy
import os
import re
import subprocess
import sys
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from gxeflow.config import read_config
from gxeflow.jobs import runner
from gxeflow.pipeline.loading import current_plan
from gxeflow.pipeline.output_folder import take_stock
from gxeflow.pipeline.schedule import CHECKPOINTS, Schedule
from gxeflow.pipeline.task import KINDS
from gxeflow.pipeline.tasks import Report, Summarize
from gxeflow.simulation.cohort import write_cohort
from gxeflow.simulation.scenarios import Settings

CHECKOUT = Path(__file__).resolve().parents[1]
ENDING = {"summarize": 1, "report": 1}  # the jobs that follow any change
EARLY = ("convert", *(kind.rule for kind in CHECKPOINTS))
EMULATED = {"GXEFLOW_EMULATE_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}


@lru_cache(maxsize=8)
def _config_in(path, _content):
    """A run asks for its plan after every checkpoint, and checking a config takes longer than most small jobs."""
    return read_config(path)


class Study:
    def __init__(self, folder, **config):
        self.folder, self.path, self.config = folder, folder / "config.yaml", {}
        self.set(**{"output": folder / "results", "device": "cpu"} | config)

    @classmethod
    def simulated(cls, folder, *, samples=400, variants=60, n_traits=2, chromosomes=1, scenario="normal", **config):
        written = write_cohort(
            folder, Settings(samples, variants, n_traits, chromosomes, missing=0.01, scenario=scenario)
        )
        defaults = {"analyses": ["monsterlm"], "block_size": samples // 4}
        return cls(folder, **yaml.safe_load(written.read_text()) | defaults | config)

    def set(self, **changes):
        self.config |= {key: _plain(value) for key, value in changes.items()}
        self.path.write_text(yaml.safe_dump(self.config))
        return self

    @property
    def output(self):
        return Path(self.config["output"])

    @property
    def plan(self):
        return current_plan(copy.deepcopy(_config_in(self.path, self.path.read_bytes())), on_cluster=False)

    @property
    def schedule(self):
        return Schedule(self.plan)

    def pieces(self, folder):
        return sorted((self.output / "work" / "pieces" / folder).glob("*"))

    def table(self, name):
        return pd.read_csv(self.output / f"{name}.tsv", sep="\t", dtype={"trait": str})

    def edit_table(self, change):
        path = self.config["phenotypes"]
        frame = pd.read_csv(path, sep="\t", dtype=str)
        changed = change(frame)
        (changed if isinstance(changed, pd.DataFrame) else frame).to_csv(path, sep="\t", index=False, na_rep="NA")

    def run_in_process(self, *, before="report"):
        """Run the jobs that Snakemake would, up to the rule `before`. Return that rule's first, if it has several."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", lambda _: None)  # dozens of tiny files would each wait for the disk
            if before:  # drawing is most of a small scan's time, and a later report draws what is not there
                patch.setattr("gxeflow.jobs.scan_table._keep_figure", lambda *_: None)
            return self._run_jobs(before)

    def _run_jobs(self, before):
        take_stock(self.plan)
        self.done = Counter()
        while True:
            jobs = unfinished(schedule := self.schedule)
            is_settled = schedule.is_settled
            for job in jobs if is_settled else (job for job in jobs if job.rule in EARLY):
                if job.rule == before:
                    return self if job.is_single else job
                runner.do(schedule, job)
                self.done[job.rule] += 1
                if not is_settled and isinstance(job, CHECKPOINTS):
                    break
            else:
                return self

    def do(self, job):
        runner.do(self.schedule, job)

    def run_rules_in_process(self, rules):
        """Run these rules' jobs alone, on what earlier jobs have left."""
        schedule = self.schedule
        for job in schedule.jobs():
            if job.rule in rules:
                runner.do(schedule, job)

    def as_if_reported(self):
        """Drawing takes longer than the rest of a small study, and Snakemake asks only for the file."""
        self.plan.paths.report.touch()
        return self

    def command(self, name, *options, **environment):
        return run_command(["gxeflow", name, self.path, *options], self.folder, **environment)

    def pending_jobs(self, *options):
        """What a dry run would do, by rule."""
        done = self.command("run", "--dry-run", *options)
        assert done.returncode == 0, done.stdout
        counts = dict(re.findall(r"^(\w+) +(\d+)$", done.stdout, re.MULTILINE))
        return {rule: int(count) for rule, count in counts.items() if rule in KINDS}


def unfinished(schedule):
    """The jobs that Snakemake would run: those whose outputs are missing and wanted, and then the summary."""
    paths, found = schedule.plan.paths, {}

    def want(needs):
        for job in schedule.jobs_for(needs):
            if job not in found and not job.is_single and not paths.has(job):
                found[job] = None
                want(job.needs())

    summary, report = Summarize(schedule), Report(schedule)
    want(job for job in schedule.summarized() if isinstance(job, CHECKPOINTS))
    want([] if paths.has(report) else report.needs())
    if found or not (paths.has(summary) and all(path.exists() for path in paths.results)):
        want([*summary.needs(), *report.needs()])
        found[summary] = None
    if found or not paths.has(report):
        found[report] = None
    return sorted(found, key=lambda job: list(KINDS).index(job.rule))


def start_command(words, folder, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, words)],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_command(words, folder, **environment):
    with start_command(words, folder, **environment) as process:
        try:
            output = process.communicate(timeout=900)[0]
        finally:
            process.kill()
    return subprocess.CompletedProcess(words, process.returncode, output)


def snakemake_log(done):
    """From where the run said that it is. The study's next run replaces it."""
    named = re.search(r"Snakemake's own lines go to (.*)", done.stdout)
    assert named, done.stdout
    return Path(named[1]).read_text()


def finished_jobs(done):
    rules = re.findall(r"Finished jobid: \d+ \(Rule: (\w+)\)", snakemake_log(done))
    return Counter(rule for rule in rules if rule in KINDS)


def stage_rows(done):
    """The (stage, jobs done, jobs known) that a run printed."""
    rows = re.findall(r"^ *\d+:\d\d:\d\d  ([\w ]+?)  +(\d+) of (\d+) job", done.stdout, re.MULTILINE)
    return [(stage, int(finished), int(known)) for stage, finished, known in rows]


def assert_quiet(done):
    """A successful run printed one row for each stage, with the jobs that Snakemake ran, and little else."""
    jobs = Counter(KINDS[rule].stage for rule in finished_jobs(done).elements())
    rows, looking = stage_rows(done), KINDS["look"].stage
    if (looking, 2, 2) in rows:  # a second look can follow the components that a config asks for
        rows = [row for row in rows if row != (looking, 1, 1)]
    assert sorted(rows) == sorted((stage, count, count) for stage, count in jobs.items()), done.stdout
    assert "jobid" not in done.stdout and len(done.stdout.splitlines()) <= 35, done.stdout


def assert_fails_saying(done, *words):
    assert done.returncode != 0 and "Traceback" not in done.stdout, done.stdout
    ending = "\n".join(done.stdout.splitlines()[-3:])
    assert all(word in ending for word in words), done.stdout


def assert_same_numbers(one, other):
    for name, exact, close in (("blocks", ["rank", "n"], ["r2"]), ("variance", ["component"], ["estimate", "se"])):
        left, right = one.table(name), other.table(name)
        labels = ["analysis", "trait", "exposure", *exact]
        pd.testing.assert_frame_equal(left[labels], right[labels])
        np.testing.assert_allclose(left[close].astype(float), right[close].astype(float), rtol=0, atol=1e-9)


def _plain(value):
    return (
        [_plain(item) for item in value]
        if isinstance(value, list)
        else str(value)
        if isinstance(value, Path)
        else value
    )
