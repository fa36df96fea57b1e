import csv

from shared_material import shared
from studies import Study

from gxeflow.cli import run_command
from gxeflow.io import inspection
from gxeflow.io.text import kernels

SMALL = {"samples": 300, "variants": 12, "n_traits": 1, "analyses": ["monsterlm", "scan"]}


def inspected(path, capsys, *options):
    code, said = run_command(["inspect", str(path), *options]), capsys.readouterr()
    return code, " ".join((said.out + said.err).split())


def test_inspect_takes_every_file_of_a_study(tmp_path, capsys):
    study = Study.simulated(tmp_path, **SMALL).run_in_process()
    found = {path: inspected(path, capsys) for path in study.folder.rglob("*") if path.is_file()}
    assert len(found) > 30 and not {path: text for path, (code, text) in found.items() if code}
    for pattern, words in {
        "chr1.bed": "300 samples × 12 variants",
        "config.yaml": "traits [trait1]",
        "traits.tsv": "300 rows",
        "variance.tsv": "estimate numbers",
        "trait1.exposure.tsv.gz": "12 rows × 20 columns",
        "stores/*.h5": f"source {study.folder / 'chr1.bed'}",
        "A/*.h5": "gxeflow A file, format version 1",
        "plan/*.json": "n_samples 300",
    }.items():
        assert words in found[next(study.folder.rglob(pattern))][1], pattern


def test_inspect_takes_the_corpus(capsys, monkeypatch):
    monkeypatch.setattr(kernels, "COMPILE_FROM_BYTES", 0)  # quicker, over so many files
    folder = shared("data/formats")
    only_in_a_study = ("no_overlap.tsv", "ids_lost_zeros.csv", "constant_exposure.tsv")
    with (folder / "manifest.tsv").open() as file:
        for entry in csv.DictReader(file, delimiter="\t"):
            code, text = inspected(folder / entry["path"], capsys)
            if entry["kind"] == "genotypes":
                assert code == 0 and "400 samples × 120 variants" in text and "Missing 978" in text, text
            elif entry["kind"] == "table" or entry["path"].endswith(only_in_a_study):
                assert code == 0 and ("400 rows" in text or "395 rows" in text), text
            else:
                assert code == 1 and f"error: {folder / entry['path']}: " in text, text


def test_inspect_follows_a_config_and_reads_large_files_only_if_asked(tmp_path, capsys, monkeypatch):
    study = Study.simulated(tmp_path, **SMALL)
    study.edit_table(lambda frame: frame.assign(trait1=["<0.5", *frame.trait1[1:]]))
    table, bed = study.config["phenotypes"], study.folder / "chr1.bed"
    code, text = inspected(table, capsys)
    assert code == 1 and "trait1 cannot be used" in text and "line 2: '<0.5'" in text
    code, text = inspected(table, capsys, "--config", str(study.set(tables={"missing": ["<0.5"]}).path))
    assert code == 0 and ", 1 missing" in text
    monkeypatch.setattr(inspection, "READ_WHOLE_BYTES", 0)
    assert "not read" in inspected(bed, capsys)[1] and "hard calls" in inspected(bed, capsys, "--values")[1]
    assert inspected(study.folder / "absent", capsys)[1].endswith("absent: cannot be read: No such file or directory")
