"""`run`, `meta`, `export` and `clean` delete or replace only gxeflow's own files."""

import gzip
import shutil

import pytest
from studies import ENDING, Study, finished_jobs

import gxeflow
from gxeflow import InputError
from gxeflow.cli.arguments import run_command
from gxeflow.pipeline.manifest import NAME, Manifest
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.pieces import ONLY, Pieces
from gxeflow.pipeline.tasks import Prediction
from gxeflow.threads import in_threads

SMALL = {"variants": 6, "n_traits": 1, "analyses": ["scan"]}


def kept(folder):
    return {path.name.split("-", 2)[2]: path.read_bytes() for path in folder.rglob("kept-*")}


def results(folder):
    names = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {str(name) for name in names if name.parts[0] not in ("work", "logs")}


@pytest.mark.parametrize(
    "name",
    ["samples.tsv", "ancestry.tsv", "report.html", "provenance.json", "coefficients.h5", "scan/trait1.exposure.tsv.gz"],
)
def test_a_file_of_the_users_is_not_replaced(tmp_path, name):
    study = Study.simulated(tmp_path, output=tmp_path, **SMALL)
    (tmp_path / "scan").mkdir()
    (tmp_path / name).write_text("IID\tPC1\nmine\t1\n")
    with pytest.raises(InputError, match=f"{name}: is not a file that gxeflow wrote"):
        _ = study.plan


@pytest.mark.parametrize("name", ["notes.tsv", "scan/trait1.exposure.tsv.gz"])
def test_a_result_that_the_user_has_edited_is_kept_and_made_again(tmp_path, name):
    study = Study.simulated(tmp_path, **SMALL).run_in_process()
    path, more = study.output / name, gzip.compress(b"a remark\n") if name.endswith(".gz") else b"a remark\n"
    path.write_bytes(edited := (original := path.read_bytes()) + more)
    study.run_in_process()
    assert kept(study.output) == {path.name: edited} and len(path.read_bytes()) == len(original)


def test_a_copied_folder_is_still_gxeflows_and_still_finished(tmp_path):
    study = Study.simulated(tmp_path, **SMALL).run_in_process()
    shutil.copytree(study.output, tmp_path / "copy", copy_function=shutil.copy)
    assert not study.set(output=tmp_path / "copy").run_in_process().done and not kept(tmp_path)


def test_a_scan_that_is_dropped_and_wanted_again_is_not_written_again(tmp_path):
    study = Study.simulated(tmp_path, **SMALL | {"n_traits": 2}).run_in_process()
    both = results(study.output)
    assert not any("trait2" in name for name in results(study.set(traits=["trait1"]).run_in_process().output))
    assert study.set(traits=["trait1", "trait2"]).run_in_process().done == {"summarize": 1}
    assert results(study.output) == both


@pytest.fixture
def any_variants_resolve_pairs(monkeypatch):
    monkeypatch.setattr("gxeflow.analyses.kinship.find.TAIL_ALLOWANCE", 0)


def test_kinship_stays_for_the_config_that_names_it(tmp_path, any_variants_resolve_pairs):
    study = Study.simulated(tmp_path, **SMALL | {"variants": 300}, samples=60)
    study.set(samples={"kinship": "auto", "kinship_cutoff": 0.45}).run_in_process()
    table = study.output / "kinship.tsv"
    table.write_text(edited := "".join(table.read_text().splitlines(keepends=True)[:3]))
    study.set(samples={"kinship": str(table)}).run_in_process()
    assert table.read_text() == edited


@pytest.mark.product
def test_every_result_is_listed_and_is_known_again_if_the_list_is_lost(tmp_path, any_variants_resolve_pairs):
    settings = {"analyses": ["robust", "partition", "joint", "scan"], "exposures": ["exposure", "smoker"]}
    study = Study.simulated(tmp_path, n_traits=1, ancestry={"components": 1}, robust={"calibrate": False}, **settings)
    study.set(samples={"kinship": "auto", "kinship_cutoff": 0.45}).run_in_process(before=None)
    manifest, written = Manifest(study.output), results(study.output)
    assert {name for maker in ("summarize", "report", "kinship") for name in manifest.names(maker)} == written
    (study.output / NAME).unlink()
    shutil.copy(study.output / "scan/trait1.smoker.tsv.gz", study.output / "scan/my copy.tsv.gz")
    assert finished_jobs(study.command("run")) == {"scan_table": 2} | ENDING
    assert len(written) > 30 and results(study.output) == written | {"scan/my copy.tsv.gz"}

    (study.output / NAME).unlink()
    (mine := study.output / "figures/ancestry.pdf").write_text("%PDF mine")
    with pytest.raises(InputError, match=r"ancestry\.pdf: is not a file that gxeflow wrote"):
        study.run_in_process(before=None)
    assert mine.read_text() == "%PDF mine"

    mine.unlink()
    with (study.output / "methods.md").open("a") as methods:
        methods.write("Our cohort is from one town.\n")
    with pytest.raises(InputError, match=r"methods\.md: is not a file that gxeflow wrote"):
        study.run_in_process(before=None)


def test_export_and_meta_set_aside_a_file_that_has_taken_a_results_name(tmp_path):
    one, other = (
        Study.simulated(tmp_path / name, samples=n, **SMALL | {"n_traits": 2}) for name, n in (("a", 300), ("b", 400))
    )
    first, second = gxeflow.export(one.run_in_process().output, tmp_path / "out")
    second.write_text("mine")
    assert gxeflow.export(one.output / "scan/trait1.exposure.tsv.gz", tmp_path / "out") == [first]
    cohorts = [study.output / "scan/trait1.exposure.tsv.gz" for study in (one, other.run_in_process())]
    gxeflow.meta(cohorts, tmp_path / "out")
    (tmp_path / "out/notes.tsv").write_text("mine too")
    gxeflow.meta(cohorts, tmp_path / "out")
    assert kept(tmp_path / "out") == {second.name: b"mine", "notes.tsv": b"mine too"} and first.exists()
    with pytest.raises(InputError, match="is another command's result"):
        _ = one.set(output=tmp_path / "out").plan


def test_clean_deletes_no_file_of_the_users(tmp_path):
    study = Study.simulated(tmp_path, **SMALL | {"analyses": ["ols"]}).run_in_process()
    matrix = next(study.output.glob("work/A/*.h5"))
    mine = [study.output / name for name in (".draft.partial", "work/A/notes.h5", "work/plan/2024.json")]
    half_written = [study.output / ".gxeflow-abc.partial/notes.tsv", matrix.with_name(".a.h5.0123456789ab.partial")]
    for path in (*mine, *half_written):
        path.parent.mkdir(exist_ok=True)
        path.write_text("text")
    assert run_command(["clean", str(study.path), "--matrices"]) == 0
    assert [path.exists() for path in (*mine, *half_written, matrix)] == [True] * 3 + [False] * 3


def test_threads_that_look_for_pieces_at_once_all_find_them(tmp_path):
    subjects = [Prediction(number) for number in range(40)]
    for start in range(0, len(subjects), 2):
        with Pieces(Paths(tmp_path)).storing([(one, ONLY) for one in subjects[start : start + 2]]):
            pass
    assert all(in_threads(Pieces(Paths(tmp_path)).find, subjects, 8))
