"""The quiet terminal, on runs too long and too large to make: Snakemake's events and the clock are supplied."""

import io
import logging
import os
from types import SimpleNamespace

import pytest
from snakemake.settings.types import ExecutionSettings, OutputSettings
from snakemake_interface_logger_plugins.common import LogEvent
from studies import CHECKOUT, Study, run_command

from gxeflow.files.atomic import write_text
from gxeflow.jobs.runner import QUIET_VARIABLE, read_progress
from gxeflow.launch.ending import FailedJobs
from gxeflow.launch.terminal import ERASE_LINE, Display, Terminal
from gxeflow.pipeline.keys import UserFile
from gxeflow.pipeline.tasks import Convert


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return Study.simulated(tmp_path_factory.mktemp("study")).plan


class Run:
    """Logs what Snakemake does for so many conversions."""

    def __init__(self, plan, n_jobs, *, rules=("all", "convert")):
        self.plan, self.screen, self.logger = plan, io.StringIO(), logging.Logger("snakemake")
        rule = SimpleNamespace(name="convert")
        self.tasks = [Convert((UserFile(f"chr{n}.bed", ""),), 400) for n in range(n_jobs)]
        by_key = {task.key: task for task in self.tasks}
        jobs = [SimpleNamespace(jobid=n, rule=rule, wildcards={"key": key}) for n, key in enumerate(by_key)]
        workflow = SimpleNamespace(
            rules=[SimpleNamespace(name=name) for name in rules],
            dag=SimpleNamespace(needrun_jobs=lambda: jobs),
            output_settings=OutputSettings(),
            execution_settings=ExecutionSettings(),
            local_exec=False,
        )
        terminal = Terminal(logging.StreamHandler(self.screen), workflow, plan.paths, lambda _, key: by_key[key])
        self.logger.addFilter(terminal.watch)
        self.logger.addHandler(terminal)
        self.logger.addHandler(failed := FailedJobs(lambda: plan.paths, lambda _, key: by_key[key]))
        self.causes = failed.causes
        self.event(LogEvent.WORKFLOW_STARTED)
        self.event(LogEvent.JOB_STARTED, jobs=range(n_jobs))

    def event(self, event, **fields):
        self.logger.info(event.name, extra={"event": event} | fields)

    def log_of(self, job):
        return self.plan.paths.log(self.tasks[job])

    def fail(self, job, message=None):
        self.event(LogEvent.JOB_ERROR, jobid=job, log=[str(self.log_of(job))], rule_name="convert", rule_msg=message)

    def end(self):
        for handler in self.logger.handlers:
            handler.close()
        return self.screen.getvalue().splitlines()


def test_twenty_thousand_jobs_print_a_few_lines(plan):
    run = Run(plan, 20_000)
    for job in range(100):
        write_text(run.log_of(job), "2025-01-01 10:00:00,000 WARNING Triton does not run here\n")
    for job in range(19_000):
        run.event(LogEvent.JOB_FINISHED, job_id=job)
    for job in range(19_000, 20_000):
        run.fail(job, f"job {job} met a fault")
    lines = [line for line in run.end() if "Converting genotypes: " not in line]  # a slow machine's signs of life
    assert len(lines) == 7 and lines[1] == "gxeflow: warning: Triton does not run here"
    assert lines[-2].startswith("gxeflow: failed: more are in") and "19,000 of 20,000 jobs, unfinished" in lines[-1]
    assert plan.paths.snakemake_log.read_text().count("JOB_FINISHED") == 19_000
    assert QUIET_VARIABLE not in os.environ  # a cluster job's output is its own


def test_snakemakes_own_errors_and_warnings_are_shown(plan):
    run = Run(plan, 1)
    run.logger.info("Select jobs to execute...")
    run.logger.warning("No SLURM account given")
    run.logger.error("MissingOutputException in rule convert")
    assert run.end()[1:3] == ["gxeflow: warning: No SLURM account given", "MissingOutputException in rule convert"]


def test_a_workflow_with_rules_of_its_own_is_not_silenced(plan):
    assert Run(plan, 1, rules=["all", "convert", "align"]).end() == ["WORKFLOW_STARTED", "JOB_STARTED"]


def test_only_a_jobs_last_attempt_gives_a_cause(plan):
    run = Run(plan, 3)
    run.fail(0, "SLURM-job '7' failed, SLURM status is: 'TIMEOUT'. ")
    run.event(LogEvent.JOB_STARTED, jobs=[0])
    run.fail(1, "SLURM-job '8' failed, SLURM status is: 'OUT_OF_MEMORY'. ")
    run.fail(2)
    run.end()
    out_of_memory, killed = run.causes()
    assert "OUT_OF_MEMORY; `--set-resources convert:mem_mb=N`" in out_of_memory and "gave no cause" in killed


def test_another_workflow_looks_as_ever_under_gxeflows_profile(tmp_path):
    (tmp_path / "Snakefile").write_text('rule greet:\n    output: "hello"\n    shell: "touch {output}"\n')
    done = run_command(["snakemake", "--profile", CHECKOUT / "profiles/local"], tmp_path)
    assert done.returncode == 0 and "Finished jobid: 0 (Rule: greet)" in done.stdout, done.stdout


def show_for(seconds, stream):
    now = 0
    display = Display(stream, clock=lambda: now)
    for now in range(1, seconds + 1):  # noqa: B007
        display.status(lambda: "Solving: 1 of 2 jobs")
    return display


def test_ten_hours_in_a_pipe_show_signs_of_life_in_few_lines():
    show_for(10 * 3600, pipe := io.StringIO())
    lines = pipe.getvalue().splitlines()
    assert lines[0] == " 0:00:30  Solving: 1 of 2 jobs" and len(lines) < 35 and "\x1b" not in pipe.getvalue()
    assert {int(line.split(":")[0]) for line in lines} == set(range(10))


def test_a_terminal_redraws_one_line(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "18")
    screen = io.StringIO()
    screen.isatty = lambda: True
    show_for(2, screen).line("done")
    assert screen.getvalue().split(ERASE_LINE) == ["", " 0:00:01  Solving\r", " 0:00:02  Solving\r", "done\n"]


def test_a_jobs_progress_is_its_last_line_of_that(tmp_path):
    lines = ["INFO X′X: 10%", "INFO X′X: 20%", "DEBUG It is that of A"]
    (tmp_path / "log").write_text("".join(f"2025-01-01 10:00:00,000 {line}\n" for line in lines))
    assert (read_progress(tmp_path / "log"), read_progress(tmp_path / "absent")) == ("X′X: 20%", None)
