"""A run loses nothing of the user's, and says what is doubtful or cannot work before it starts."""

import errno
import fcntl
import os
import socket
import subprocess
import sys

import h5py
import numpy as np
import pytest
from studies import Study, assert_fails_saying

from gxeflow import GxeflowError, machine
from gxeflow.analyses.cost import Cost
from gxeflow.cli import main
from gxeflow.cli.arguments import run_command
from gxeflow.launch import room, slurm
from gxeflow.linalg import support
from gxeflow.linalg.hardware import Card
from gxeflow.pipeline import output_folder
from gxeflow.pipeline.paths import Paths

SMALL = {"variants": 6, "n_traits": 1, "analyses": ["scan"]}


def test_a_companion_that_is_edited_with_its_size_and_time_kept(tmp_path):
    study, bim = Study.simulated(tmp_path, **SMALL), tmp_path / "chr1.bim"
    first, text, state = study.plan.study, bim.read_text(), bim.stat()
    for edited in (text.replace("A\tG", "G\tA"), text):
        bim.write_text(edited)
        os.utime(bim, ns=(state.st_atime_ns, state.st_mtime_ns))
        assert (study.plan.study == first) == (edited == text)


@pytest.mark.parametrize("flock", ["absent", "by node"])
def test_a_second_run_is_refused_where_locks_do_not_work(tmp_path, monkeypatch, flock):
    def fake(*_):
        if flock == "absent":
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", fake)
    monkeypatch.setattr(output_folder, "LEASE_SECONDS", 0.6)
    with output_folder.exclusive(Paths(tmp_path)), pytest.raises(GxeflowError, match="another run"):
        output_folder.exclusive(Paths(tmp_path)).__enter__()
    with output_folder.exclusive(Paths(tmp_path)):
        assert (tmp_path / "work/lease").exists()


@pytest.mark.parametrize("owner", ["dead", "alive", "elsewhere", "unknown"])
def test_only_the_jobs_of_a_run_that_is_known_to_be_dead_are_cancelled(tmp_path, monkeypatch, owner):
    with subprocess.Popen(["true"]) as ended:
        here, asked = socket.gethostname(), []
    lines = {"dead": [here, ended.pid], "alive": [here, os.getppid()], "elsewhere": ["far", ended.pid], "unknown": []}
    (tmp_path / "work").mkdir()
    Paths(tmp_path).slurm_job_name.write_text("\n".join(map(str, ["name", *lines[owner]])))
    monkeypatch.setattr(slurm, "ask", lambda *words: asked.append(words[0]) or "7" * ("scancel" not in asked))
    slurm.end_abandoned_jobs(Paths(tmp_path))
    assert ("scancel" in asked) == (owner == "dead")


def test_jobs_that_slurm_has_dropped_or_will_never_start(monkeypatch):
    asked, watch = [], slurm.QueueWatch()
    queue = "2 BeginTime\n3 QOSMaxWallDurationPerJobLimit\n4 QOSMaxJobsPerUserLimit"
    monkeypatch.setattr(slurm, "ask", lambda *words: asked.append(words) or queue)
    states = watch.amend({"1": "PREEMPTED", "2": "PREEMPTED", "3": "PENDING", "4": "PENDING", "5": "CANCELLED by 0"})
    assert list(states.values()) == ["CANCELLED", "PREEMPTED", "CANCELLED", "PENDING", "CANCELLED"]
    assert asked[1:] == [("scancel", "3")] and [watch.pause_for(9, job, "") for job in "135"] == [0, None, None]
    said = slurm.explain("SLURM-job '3' failed, SLURM status is: 'CANCELLED'", watch.hopeless, job="scan", rule="scan")
    assert "never start it, for the reason QOSMaxWallDurationPerJobLimit" in said


HOPELESS = "QOSMinGRES QOSMinCpuNotSatisfied InvalidQOS JobHoldMaxRequeue PartitionNodeLimit ReservationDeleted"
WAITING = "Priority Resources None QOSGrpGRES QOSMaxGRESPerUser AssocMaxJobsLimit PartitionDown JobHeldUser"


@pytest.mark.parametrize("state", ["PENDING", "REQUEUE_HOLD"])
def test_only_the_reasons_that_cannot_pass_end_a_job(monkeypatch, state):
    reasons = ["launch failed requeued held", *HOPELESS.split(), "InvalidAccount", *WAITING.split()]
    monkeypatch.setattr(slurm, "ask", lambda *_: "\n".join(f"{job} {reason}" for job, reason in enumerate(reasons)))
    watch, states = slurm.QueueWatch(), dict.fromkeys(map(str, range(len(reasons))), state)
    watch.amend(states)
    assert list(watch.hopeless.values()) == reasons[:7]
    monkeypatch.setattr(slurm, "SECONDS_TO_PASS", 0)
    watch.amend(states)
    assert list(watch.hopeless.values()) == reasons[:8]


def test_a_line_that_names_the_cluster_is_no_row():
    assert room.ask("printf", "CLUSTER: second\n") == "" and room.ask("printf", "CLUSTER: a\n7 None\n") == "7 None"


def test_a_job_that_outlasts_its_partition_is_reported():
    short = room.Room("the partition short", minutes=30, threads=4)
    assert not list(room.excesses("scan", [(Cost(1e9, seconds=7000), short)]))
    (said,) = room.excesses("scan", [(Cost(1e9, seconds=7000, serial_seconds=650), short)])
    assert "takes up to 40 min, and the partition short allows 30 min" in said and "`scan.chunk_size`" in said


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"genes": "junk.gtf"}, "junk.gtf"),
        ({"genes": "other.gtf", "scan": {"genome_assembly": "hg19"}}, "says GRCh38, and the variants are on hg19"),
        ({"scan": {"condition": ["sim1_1", "nope"]}}, "no variant has the ID 'nope'"),
        ({"analyses": ["partition"], "annotations": {"far": "far.bed"}}, "none of its chromosomes"),
    ],
)
def test_check_tries_the_genes_and_the_variants_that_are_named(tmp_path, monkeypatch, capsys, config, words):
    monkeypatch.chdir(tmp_path)
    texts = {"junk.gtf": "not genes\n", "other.gtf": "#!genome-build GRCh38.p14\n", "far.bed": "9\t0\t5\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    study = Study.simulated(tmp_path, samples=100, variants=5, **{"analyses": ["scan"]} | config)
    assert main(["check", str(study.path)]) == 1 and words in capsys.readouterr().err


def test_a_partitions_limits(monkeypatch):
    listing = "short* 64000 30:00 16\nshort* 128000+ 30:00 8\nlong 1 2-12:00:00 4\nopen 500 infinite 2"
    monkeypatch.setattr(room, "ask", lambda *_: listing)
    found = [room.in_partition.__wrapped__(name) for name in (None, "long", "open,short", "absent")]
    expected = [(128000, 30, 16), (np.inf, 3600, 4), (128000, np.inf, 16), (np.inf, np.inf, np.inf)]
    assert [(one.memory_mb, one.minutes, one.threads) for one in found] == expected


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_check_fails_on_a_job_that_its_cgroup_cannot_hold(tmp_path, monkeypatch, capsys, line, file):
    for path, text in {"own": line, file: "900000000", "job/step/memory.max": "max"}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert run_command(["check", str(Study.simulated(tmp_path).path)]) == 1
    assert "this machine allows 900.0 MB; it needs less with a lower `block_size`" in capsys.readouterr().err


def test_check_shows_levels_and_costly_gaps(tmp_path, capsys):
    study = Study.simulated(tmp_path, **SMALL, covariates=["age", "smokes", "age2", "born", "crp"])
    more = {"smokes": ["yes", "no", "PMI: Skip", "no"], "age2": np.arange(40, 70) ** 2, "born": range(1940, 1970)}
    more["crp"] = [*np.linspace(1, 2, 80), *["NA"] * 320]
    study.edit_table(lambda frame: frame.assign(**{name: np.resize(own, 400) for name, own in more.items()}))
    assert run_command(["check", str(study.path)]) == 0
    said = capsys.readouterr().out
    assert "Levels of 'smokes': the reference 'no' (200), 'PMI: Skip' (100), 'yes' (100)" in said
    assert "column" not in said
    assert "remove 80% of the 400 samples of trait1 × exposure: 'crp' is missing in 320" in said


def test_a_variant_that_a_spreadsheet_would_run(tmp_path):
    study, bim = Study.simulated(tmp_path, **SMALL), tmp_path / "chr1.bim"
    bim.write_text(bim.read_text().replace("sim1_2", "@SUM(A1)"))
    with pytest.raises(GxeflowError, match=r"chr1\.bed: variant @SUM\(A1\): a spreadsheet would run"):
        study.run_in_process()


@pytest.mark.parametrize(
    ("capability", "driver", "message"),
    [((7, 0), 13, "no code for the card"), ((9, 0), 12, "runs only CUDA 12"), ((7, 5), 13, None), ((12, 1), 13, None)],
)
def test_a_card_or_driver_that_torch_lacks(monkeypatch, capability, driver, message):
    monkeypatch.setattr(support, "_cuda_of_torch", lambda: "13.0")
    monkeypatch.setattr(support, "_architectures", lambda: ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"])
    try:
        said = support.require_support([Card("card", capability)], driver)
    except GxeflowError as error:
        said = str(error)
    assert message in said if message else said is None
    assert [card.name for card in support.cards_named("tesla_v100s a100|gp1000")] == ["V100"]


def test_kernels_compile_with_no_home(tmp_path):
    (tmp_path / "kernel.py").write_text("import gxeflow, numba\nprint(numba.njit(cache=True)(lambda: 7)())\n")
    (tmp_path / "__pycache__").touch()  # root may write any folder, but can make none within a file
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {"HOME": "/proc/none", "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "kernel.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "7\n", done.stderr


@pytest.mark.product
def test_a_crash_in_a_jobs_reader_names_the_file_and_another_workflows_log_is_kept(tmp_path):
    study = Study.simulated(tmp_path, genotypes=tmp_path / "g.h5", **SMALL)
    with h5py.File(tmp_path / "g.h5", "w") as file:
        file["X"] = np.ones((400, 3))
    _ = study.plan
    (study.output / "logs").mkdir()
    (study.output / "logs/snakemake.log").write_text("mine")
    crash = "import ctypes, h5py\nh5py.Group.visititems = lambda *_: ctypes.string_at(0)\n"
    (tmp_path / "sitecustomize.py").write_text(crash)
    assert_fails_saying(study.command("run", PYTHONPATH=str(tmp_path)), "g.h5: the library that reads it crashed")
    assert "mine" in [path.read_text() for path in study.output.glob("logs/kept-*")]
