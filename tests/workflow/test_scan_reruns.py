"""A variant is tested against a trait once, whatever is added to the study or befalls a job."""

import gzip
import os
import shutil
from collections import Counter

import pytest
from studies import ENDING, Study, finished_jobs

from gxeflow.errors import InputError, PreemptedError
from gxeflow.jobs import runner, scanning
from gxeflow.pipeline.leftovers import leftovers


@pytest.fixture
def study(tmp_path):
    return Study.simulated(tmp_path, n_traits=3, traits=["trait1", "trait2"], analyses=["scan"], block_size=20)


@pytest.fixture
def tested(monkeypatch):
    """Counts the variants that each scan tests."""
    counts, scan_blocks = Counter(), scanning.scan_blocks

    def counting(*arguments):
        for found in scan_blocks(*arguments):
            counts.update(dict.fromkeys(found.results, found.run.stop - found.run.start))
            yield found

    monkeypatch.setattr(scanning, "scan_blocks", counting)
    return counts


def texts(study):
    return {path.name: gzip.decompress(path.read_bytes()) for path in (study.output / "scan").glob("*.gz")}


def test_a_new_trait_exposure_or_chunk_size_repeats_no_test(study, tested):
    before = texts(study.run_in_process().as_if_reported())
    study.set(traits=["trait3", "trait1", "trait2"])
    assert study.pending_jobs() == {"scan_null": 1, "scan": 1, "scan_table": 1} | ENDING
    study.run_in_process().set(exposures=["exposure", "smoker"], scan={"chunk_size": 20}).run_in_process()
    assert len(tested) == 6 and set(tested.values()) == {60}
    assert before.items() < texts(study).items()


@pytest.mark.product
def test_other_errors_repeat_them_all_and_leave_the_old_tests_to_clean(study, tested):
    study.run_in_process().set(scan={"errors": "model"}).run_in_process().as_if_reported()
    assert list(tested.values()) == [60] * 4
    assert study.command("clean").returncode == 0
    assert len(study.pieces("tests")) == 1 and leftovers(study.plan, matrices=False) == []
    assert study.pending_jobs() == {}


def test_a_job_that_is_ended_goes_on_from_its_last_block(study, tmp_path, tested, monkeypatch):
    expected = texts(study.run_in_process())
    shutil.rmtree(study.output)
    tested.clear()
    monkeypatch.setattr(scanning, "USUAL_BLOCK_SIZE", 20)
    counting = scanning.scan_blocks

    def ended_after_a_block(blocks, *arguments):
        yield next(counting(blocks, *arguments))
        if len(blocks) > 1:
            raise PreemptedError("the job was told to end")

    monkeypatch.setattr(scanning, "scan_blocks", ended_after_a_block)
    for _ in range(2):
        with pytest.raises(PreemptedError):
            study.run_in_process()
    assert texts(study.run_in_process()) == expected and set(tested.values()) == {60}


@pytest.mark.product
def test_a_file_that_was_edited_is_written_again_even_without_the_tests(study):
    expected = texts(study.run_in_process().as_if_reported())
    (study.output / "scan" / "trait1.exposure.tsv.gz").write_bytes(gzip.compress(b"edited"))
    shutil.rmtree(study.output / "work/pieces/tests")
    assert finished_jobs(study.command("run")) == {"scan": 1, "scan_table": 1} | ENDING
    (kept,) = study.output.glob("scan/kept-*")
    assert texts(study) == expected | {kept.name: b"edited"}


def test_a_bed_is_read_where_it_lies_and_may_not_change_under_a_run(study):
    job, schedule, bed = study.run_in_process(before="scan"), study.schedule, study.folder / "chr1.bed"
    assert not any(bed.read_bytes()[3:103] in store.read_bytes() for store in study.output.glob("work/stores/*"))
    os.utime(bed, (1e9, 1e9))
    with pytest.raises(InputError, match=r"chr1.bed: changed after the run began"):
        runner.do(schedule, job)
