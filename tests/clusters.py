"""Running studies on a throwaway Slurm, and reading what it recorded."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from studies import ENDING, Study, run_command

from gxeflow import SNAKEFILE

FAULTS = Path(__file__).parent / "cluster" / "faults"
SITE = {"cpu_partition": "cpu", "gpu_partition": "gpu"}
OPTIONS = ["--profile", "slurm", "--slurm-init-seconds-before-status-checks", "1"]
GXEFLOW_RUN = (sys.executable, "-m", "gxeflow", "run")
PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Job:
    """One record of `scontrol show job`."""

    fields: dict

    def __getitem__(self, name):
        return self.fields[name]

    @property
    def name(self):
        """The rule, and then its key."""
        rule, _, key = self["Comment"].removeprefix("rule_").partition("_wildcards_")
        return rule, key

    @property
    def rule(self):
        return self.name[0]

    @property
    def completed(self):
        return self["JobState"] == "COMPLETED"

    @property
    def memory_mb(self):
        return int(self["MinMemoryNode"][:-1]) * {"M": 1, "G": 1024}[self["MinMemoryNode"][-1]]

    @property
    def minutes(self):
        hours, minutes, _ = map(int, self["TimeLimit"].split(":"))
        return 60 * hours + minutes

    @property
    def gpu_request(self):
        """TresPerJob comes from `--gpus`, and TresPerNode from `--gres`."""
        found = {name: self.fields.get(name) for name in ("TresPerJob", "TresPerNode")}
        return {name: re.sub("^gres[:/]", "", value) for name, value in found.items() if value}


class Cluster:
    """One test's view of Slurm: it sees only the jobs submitted since it was made."""

    def __init__(self, environment, orders):
        self.orders = orders
        self.environment = environment | {
            "GXEFLOW_EMULATE_GPUS": "1",
            "FAULT_ORDERS": str(orders),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(FAULTS), environment.get("PYTHONPATH")])),
        }
        self._last_seen = 0
        self.new_jobs()

    def ask(self, *words):
        return subprocess.run(words, env=self.environment, check=True, capture_output=True, text=True).stdout

    def new_jobs(self):
        """The jobs submitted since the last call."""
        lines = self.ask("scontrol", "--oneliner", "show", "job").splitlines()
        jobs = [Job(dict(re.findall(r"(\S+?)=(\S*)", line))) for line in lines if line.startswith("JobId=")]
        jobs = sorted((job for job in jobs if int(job["JobId"]) > self._last_seen), key=lambda job: int(job["JobId"]))
        self._last_seen = int(jobs[-1]["JobId"]) if jobs else self._last_seen
        return jobs

    def wait_for_queue(self, ids):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.ask("squeue", "--noheader", "--format=%i").split() != ids:
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def order(self, fault, *words):
        """The next job with all these words on its command line meets the fault."""
        path = self.orders / f"{len(list(self.orders.iterdir()))}.order"
        path.write_text(json.dumps({"fault": fault, "words": words}))
        return path

    @contextmanager
    def start(self, study, *options, command=GXEFLOW_RUN, folder=None):
        words = [*command, study.path, *OPTIONS, *options]
        log = study.folder / "terminal.txt"
        with log.open("w") as file:
            process = subprocess.Popen(
                words, cwd=folder or study.folder, env=self.environment, stdout=file, stderr=subprocess.STDOUT
            )
        try:
            yield Run(process, log)
        finally:
            process.kill()
            process.wait()

    def run(self, study, *options, **how):
        with self.start(study, *options, **how) as run:
            return run.wait()

    def finish(self, study, *options, **how):
        """Run a study that must succeed, and return its jobs."""
        done = self.run(study, *options, **how)
        assert done.returncode == 0, done.stdout
        return self.new_jobs()

    def finish_rule(self, study, rule, *, leaving=ENDING):
        """Like `finish`, but only the jobs up to this rule go to Slurm."""
        jobs = self.finish(study, *outputs_of(study, rule))
        finish_off_the_cluster(study, leaving)
        return jobs


@dataclass(frozen=True)
class Run:
    process: subprocess.Popen
    log: Path

    def wait(self):
        status = self.process.wait(PATIENCE_SECONDS)
        return subprocess.CompletedProcess(self.process.args, status, self.log.read_text())

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.2)

    def held_job(self, order):
        """The ID of the job that took a `hold` order, once it is computing."""
        self.wait_until(order.with_suffix(".held").exists)
        return order.with_suffix(".job").read_text()


def small_study(folder, **config):
    """One model in one block, since each cluster job costs several seconds."""
    return Study.simulated(folder, **{"analyses": ["ols"], "slurm": SITE} | config)


def outputs_of(study, rule):
    """As targets, they end a run at this rule. `--until` passes over jobs that appear after a checkpoint."""
    words = ["snakemake", "--snakefile", SNAKEFILE, "--configfile", study.path, "--dry-run", "--summary"]
    listing = run_command(words, study.folder).stdout
    outputs = re.findall(rf"^([^\t\n]+)\t[^\t\n]*\t{rule}\t", listing, re.MULTILINE)
    assert outputs, listing
    return outputs


def finish_off_the_cluster(study, expected=ENDING):
    """Slurm would be given just the expected jobs. Each costs it two starts of Snakemake, so they run here instead."""
    assert study.pending_jobs(*OPTIONS) == expected
    study.run_rules_in_process(set(expected) - {"report"})


def local_twin(study):
    """The same study, run on this machine's CPU."""
    folder = study.folder / "local"
    folder.mkdir()
    return Study(folder, **study.config | {"output": folder / "results", "device": "cpu"}).run_in_process()


def rules_of(jobs):
    return Counter(job.rule for job in jobs)


def log_of(study, job):
    rule, key = job.name
    return (study.output / "logs" / rule / f"{key}.log").read_text()


def with_path(environment, folder):
    return environment | {"PATH": f"{folder}{os.pathsep}{environment['PATH']}"}
