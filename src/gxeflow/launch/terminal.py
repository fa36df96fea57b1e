"""A quiet terminal: progress by stage in place of Snakemake's lines, which go to `logs/snakemake.log`.

The logger plugin `snakemake_logger_plugin_gxeflow` hands it Snakemake's records, once a study has begun to run.
"""

import logging
import os
import re
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from snakemake_interface_logger_plugins.common import LogEvent

from gxeflow.jobs.runner import QUIET_VARIABLE, read_progress, read_warnings
from gxeflow.launch.ending import FindTask, cause_of
from gxeflow.pipeline.manifest import set_aside
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.schedule import CHECKPOINTS
from gxeflow.pipeline.task import KINDS, Task
from gxeflow.wording import counted

STAGES = list(dict.fromkeys(kind.stage for kind in KINDS.values()))
TARGET_RULES = {"all", "study"}  # those of the two Snakefiles
LOG_TITLE = "# Snakemake's lines from the latest run of gxeflow\n"
MOST_ALERTS = {"warning": 8, "failed": 3}
# Between the lines of an unfinished stage passes half the time run so far, within these bounds.
LEAST_SECONDS, MOST_SECONDS = 30, 1800
ERASE_LINE = "\r\x1b[K"

# Snakemake's news that a user waits for, or must act on.
NEWS = re.compile(r"Nothing to be done|Creating conda environment|Terminating processes|Will exit after finishing")
# Warnings and errors that say only that a job failed, which the ending says with the cause, or that all is well.
REDUNDANT = re.compile(
    r"Exiting because a job execution failed|At least one job did not complete successfully"
    r"|CalledProcessError.*gxeflow job |'squeue' should work reliably",
    re.DOTALL,
)
# Logged before Snakemake says whether it will run jobs.
PREAMBLE = "Assuming unrestricted shared filesystem usage."


class Stages:
    """The jobs done and the jobs known in each stage, and the lines that say so."""

    def __init__(self) -> None:
        self.running: dict[int, Task] = {}  # by Snakemake's number, oldest first
        self._unfinished: dict[int, Task] = {}
        self._done, self._known = Counter[str](), Counter[str]()

    def expect(self, unfinished: dict[int, Task]) -> None:
        self._unfinished = unfinished
        self._known = self._done + Counter(job.stage for job in unfinished.values())

    def start(self, numbers: Iterable[int]) -> None:
        self.running |= {number: self._unfinished[number] for number in numbers if number in self._unfinished}

    def finish(self, number: int) -> Task | None:
        if job := self.running.pop(number, None):
            self._done[job.stage] += 1
        return job

    def is_complete(self, stage: str) -> bool:
        return self._done[stage] == self._known[stage]

    def incomplete(self) -> list[str]:
        return [stage for stage in STAGES if not self.is_complete(stage)]

    def row(self, stage: str) -> str:
        return f"{stage:<{max(map(len, STAGES))}}  {self._count(stage)}"

    def under_way(self) -> str:
        active = {job.stage for job in self.running.values()}
        return "; ".join(f"{stage}: {self._count(stage)}" for stage in STAGES if stage in active)

    def _count(self, stage: str) -> str:
        return f"{self._done[stage]:,} of {counted(self._known[stage], 'job')}"


class Display:
    """Lines that stay, and a status: redrawn in place on a terminal, and elsewhere a line at growing intervals."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._clock = stream, clock
        self._in_place = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._started = self._last_line = clock()

    def line(self, text: str, *, timed: bool = False) -> None:
        self.erase_status()
        self._write(f"{self._timed(text) if timed else text}\n")
        self._last_line = self._clock()

    def status(self, text: Callable[[], str]) -> None:
        interval = min(max((self._last_line - self._started) / 2, LEAST_SECONDS), MOST_SECONDS)
        if self._in_place:
            self._write(ERASE_LINE + self._timed(text())[: shutil.get_terminal_size().columns - 1] + "\r")
        elif self._clock() - self._last_line >= interval:
            self.line(text(), timed=True)

    def erase_status(self) -> None:
        if self._in_place:
            self._write(ERASE_LINE)

    def _timed(self, text: str) -> str:
        minutes, seconds = divmod(int(self._clock() - self._started), 60)
        return f"{minutes // 60:>2}:{minutes % 60:02}:{seconds:02}  {text}"

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a run outlives its terminal
            self._stream.write(text)
            self._stream.flush()


class Terminal(logging.Handler):
    """Hands every record on to Snakemake's `console`, until a run of gxeflow's rules alone starts."""

    def __init__(self, console: "logging.StreamHandler[TextIO]", workflow: Any, paths: Paths, find: FindTask) -> None:
        super().__init__()
        self._console, self._workflow, self._paths, self._find = console, workflow, paths, find
        self._display, self._stages = Display(console.stream), Stages()
        self._log: TextIO | None = None
        self._quiet = self._wants_progress = self._shows_progress = False
        self._checkpoints: set[int] | None = None  # None until the jobs are counted, and again once one has run
        self._alerts: dict[str, set[str]] = {kind: set() for kind in MOST_ALERTS}
        self._closing = threading.Event()

    def watch(self, record: logging.LogRecord) -> bool:
        """Look at the workflow as a record is logged. A plugin gets it later and in another thread, when it may not."""
        fields = vars(record)
        if (event := fields.get("event")) == LogEvent.WORKFLOW_STARTED and self._runs_alone():
            self._begin()
        elif event == LogEvent.JOB_STARTED and self._quiet and self._checkpoints is None:
            jobs = ((job, KINDS[job.rule.name]) for job in self._workflow.dag.needrun_jobs() if job.rule.name in KINDS)
            found = fields["gxeflow_jobs"] = {
                job.jobid: self._find(kind, job.wildcards.get("key")) for job, kind in jobs
            }
            self._checkpoints = {number for number, task in found.items() if isinstance(task, CHECKPOINTS)}
            if self._wants_progress and self._workflow.local_exec:  # those jobs share this terminal
                os.environ[QUIET_VARIABLE] = "1"
        elif event == LogEvent.JOB_FINISHED and fields["job_id"] in (self._checkpoints or ()):
            self._checkpoints = None
        return True

    def emit(self, record: logging.LogRecord) -> None:
        event = vars(record).get("event")
        if self._log and (text := self._console.format(record)):
            with suppress(OSError):  # the jobs will report a full disk
                print(text, file=self._log, flush=True)
        if self._quiet:
            self._follow(event, record)
        elif not (record.msg == PREAMBLE and self._runs_alone() and not self._wants_snakemake()):
            self._console.handle(record)

    def close(self) -> None:
        """Say which stages are unfinished. Snakemake closes its plugins when it ends, however it ends."""
        with self.lock:  # type: ignore[union-attr]
            if self._shows_progress and not self._closing.is_set():
                self._display.erase_status()
                for stage in self._stages.incomplete():
                    self._display.line(f"{self._stages.row(stage)}, unfinished", timed=True)
            self._closing.set()
            if self._log:
                with suppress(OSError):
                    self._log.close()
        super().close()

    def _runs_alone(self) -> bool:
        """Say whether all rules are gxeflow's, and not those of another Snakefile that includes this one."""
        return all(rule.name in KINDS or rule.name in TARGET_RULES for rule in self._workflow.rules)

    def _wants_snakemake(self) -> bool:
        asked = self._workflow.output_settings
        return bool(asked.verbose or asked.printshellcmds or asked.debug_dag or asked.show_failed_logs)

    def _begin(self) -> None:
        path = self._paths.snakemake_log
        try:
            path.parent.mkdir(exist_ok=True)
            _set_aside_a_strangers(path)
            self._log = path.open("w", encoding="utf-8", errors="backslashreplace")
            self._log.write(LOG_TITLE)
        except OSError:
            return  # with nowhere else to go, Snakemake's lines stay on the terminal
        # Without the Snakefile's handlers, no ending would give the cause of a failure.
        self._quiet = not (self._wants_snakemake() or self._workflow.execution_settings.no_hooks)
        # With `--quiet progress`, Snakemake does not log that a job has finished.
        self._wants_progress = not {"ALL", "PROGRESS"} & {
            one.name for one in self._workflow.output_settings.quiet or ()
        }

    def _follow(self, event: LogEvent | None, record: logging.LogRecord) -> None:
        fields, text = vars(record), str(record.msg)
        if event == LogEvent.JOB_STARTED:
            self._on_start(fields["jobs"], fields.get("gxeflow_jobs"))
        elif event == LogEvent.JOB_FINISHED:
            self._on_finish(fields["job_id"])
        elif event == LogEvent.JOB_ERROR:
            if job := self._stages.running.pop(fields["jobid"], None):
                self._show_warnings(job)
            self._alert("failed", cause_of(self._paths, job, record).partition("\n")[0] if job else text)
        elif REDUNDANT.search(text):
            return
        elif record.levelno == logging.WARNING:
            self._alert("warning", text.strip())
        elif record.levelno > logging.WARNING or NEWS.match(text):
            self._display.erase_status()
            self._console.handle(record)

    def _on_start(self, numbers: list[int], unfinished: dict[int, Task] | None) -> None:
        if unfinished is not None:
            self._stages.expect(unfinished)
        self._stages.start(numbers)
        if self._wants_progress and not self._shows_progress:
            self._shows_progress = True
            self._display.line(f"gxeflow: running; Snakemake's own lines go to {self._paths.snakemake_log.resolve()}")
            threading.Thread(target=self._show_signs_of_life, daemon=True).start()

    def _on_finish(self, number: int) -> None:
        if not (job := self._stages.finish(number)):
            return
        self._show_warnings(job)
        if self._shows_progress and self._stages.is_complete(job.stage):
            self._display.line(self._stages.row(job.stage), timed=True)

    def _show_warnings(self, job: Task) -> None:
        for warning in read_warnings(self._paths.log(job)):
            self._alert("warning", warning)

    def _alert(self, kind: str, text: str) -> None:
        """Show each alert once, and only the first few: thousands of jobs may have the same to say."""
        seen = self._alerts[kind]
        if text not in seen and len(seen) <= MOST_ALERTS[kind]:
            seen.add(text)
            rest = f"more are in {self._paths.snakemake_log.parent}"
            self._display.line(f"gxeflow: {kind}: {text if len(seen) <= MOST_ALERTS[kind] else rest}")

    def _show_signs_of_life(self) -> None:
        def status() -> str:
            if not (oldest := next(iter(self._stages.running.values()), None)):
                return "Working"
            progress = read_progress(self._paths.log(oldest))
            return self._stages.under_way() + (f" ({progress})" if progress else "")

        while not self._closing.wait(1):
            with self.lock:  # type: ignore[union-attr]
                if not self._closing.is_set():
                    self._display.status(status)


def _set_aside_a_strangers(log: Path) -> None:
    """Keep any log of this name that another workflow in the same folder has written."""
    if log.exists():
        with log.open("rb") as file:
            start = file.readline(len(LOG_TITLE))
        if start not in (b"", LOG_TITLE.encode()):
            set_aside(log)
