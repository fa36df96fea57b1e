"""After any edits and any deletions, one rerun gives what a fresh run does.

The keys come from the schema, so a new one is covered. `GXEFLOW_SEED` gives other walks.
"""

import copy
import os
import shutil

import numpy as np
import pytest
from edited_studies import BASE, NEEDED, EditedStudy, candidates, config_keys
from studies import EMULATED

from gxeflow.analyses.robust import estimation
from gxeflow.pipeline import schedule

SEED, WALKS = int(os.environ.get("GXEFLOW_SEED", 0)), 16
# Each with the settings under which the file is read.
FILE_EDITS = [
    *((("edit_a_cell", column), {}) for column in ("y", "case", "e", "age")),
    (("reorder_table",), {}),
    *(((edit, number), {}) for edit in ("edit_a_call", "reorder_samples", "swap_two_ids") for number in (1, 2)),
    (("reorder_samples", 1), {"ancestry.components": 2, "samples.kinship": ["auto"], "samples.kinship_cutoff": 0.4}),
    (("swap_alleles", "chr2"), {}),
    (("swap_alleles", "bare"), {"genotypes": ["chr*.bed", "bare.txt"], "variants": "bare.bim"}),
    (("drop_a_line", "most.txt"), {"samples.keep": "most.txt"}),
    (("drop_a_line", "few.txt"), {"samples.drop": "few.txt"}),
    (("drop_a_line", "pairs.kin0"), {"samples.kinship": ["pairs.kin0"], "samples.relatives": "keep"}),
    (("drop_a_line", "some.txt"), {"qc.drop": "some.txt"}),
    (("drop_a_line", "some.bed"), {"qc.regions": ["some.bed"]}),
    (("drop_a_line", "some.bed"), {"analyses": ["partition"]}),
    (("drop_a_line", "genes.bed"), {}),
]
EDITS = [*config_keys(), *FILE_EDITS]


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (EMULATED | {"CUDA_VISIBLE_DEVICES": "70,71"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def quick(monkeypatch):
    """These would not reach the jobs of a command."""
    monkeypatch.setattr(schedule, "FEWEST_SURVEYED", 0)
    for name in ("MOST_PROBES", "FEWEST_PROBES"):
        monkeypatch.setattr(estimation, name, 4)


def walk(study, edits, run=None):
    """Make the edits one on top of another. One that leaves a study which cannot be run is undone."""
    for edit in edits:
        is_key, working = isinstance(edit, str), copy.deepcopy(study.config)
        needed = NEEDED.get(edit.partition(".")[0], {}) | NEEDED.get(edit, {}) if is_key else edit[1]
        if study.change(needed).outcome():
            study.config = working
            assert study.set().outcome() is None
        working = copy.deepcopy(study.config)
        for value in study.other_values(edit)[:3] if is_key else [None]:
            print("editing", edit, value)
            study.change({edit: value}) if is_key else getattr(study, edit[0][0])(*edit[0][1:])
            if study.rng.random() < 0.5:
                study.delete_some_work()
            if study.assert_rerun_is_fresh(run):
                break
            study.config = copy.deepcopy(working)
            if not is_key:  # an edit of a file stays, and a file without IDs cannot go with one that it has reordered
                study.config.pop("variants", None)
                study.config["genotypes"] = BASE["genotypes"]
            study.set()


def test_every_key_has_values_to_try():
    assert all(candidates(key) for key in config_keys())


@pytest.mark.parametrize("number", [0, *(pytest.param(one, marks=pytest.mark.product) for one in range(1, WALKS))])
def test_a_rerun_equals_a_fresh_run(tmp_path, quick, number):
    """Together, the walks make every edit once."""
    order = np.random.default_rng(SEED).permutation(len(EDITS))
    walk(EditedStudy(tmp_path, [SEED, number]), [EDITS[at] for at in order[number::WALKS]])


@pytest.mark.product
@pytest.mark.parametrize("gram_on", ["cpu", "gpu"])
def test_snakemake_too_finds_all_that_is_to_be_done(tmp_path, gram_on):
    def command(study):
        done = study.command("run")
        return done.stdout if done.returncode else None

    settings = {"gram_on": gram_on, "scan.predictions": True, "ancestry.components": 1, "traits": ["y"]}
    study = EditedStudy(tmp_path, [SEED, len(gram_on), ord(gram_on[0])], **settings).run_in_process()
    for edit in (study.reorder_table, lambda: study.edit_a_cell("e")):
        edit()
        study.delete_some_work()
        assert study.assert_rerun_is_fresh(command)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        # Other samples in the scan's file are other samples for the components.
        (
            {"ancestry.components": 2, "analyses": ["scan"], "scan.genotypes": ["early.bed"]},
            {"scan.genotypes": ["late.bed"]},
        ),
        # A chromosome that is left out no longer predicts the trait.
        ({"robust.calibrate": False, "scan.predictions": True}, {"qc.regions": ["1-2"]}),
        # Imputation quality is of the samples that QC sees, even if the tables lack them.
        (
            {"genotypes": ["dosages.txt", "chr1.bed"], "analyses": ["scan"], "phenotypes": ["traits.tsv", "more.tsv"]},
            {"samples.keep": "most.txt"},
        ),
    ],
)
def test_edits_that_reach_far(tmp_path, quick, first, then):
    study = EditedStudy(tmp_path, 1, traits=["y"], **first).run_in_process()
    assert study.change(then).assert_rerun_is_fresh()


def test_the_sums_behind_predictions_and_tables_are_rebuilt_at_once(tmp_path, quick):
    study = EditedStudy(tmp_path, 1, traits=["y"], **{"scan.predictions": True}).run_in_process()
    for folder in ("pieces/sums", "pieces/predictions", "receipts/scan", "tables"):
        shutil.rmtree(study.output / "work" / folder)
    (study.output / "variance.tsv").unlink()
    assert study.assert_rerun_is_fresh() and "convert" not in study.done
