import csv

import numpy as np
from matplotlib.figure import Figure
from shared_material import shared
from studies import Study

from gxeflow import gpuls, inspection
from gxeflow.cli.arguments import run_command
from gxeflow.files.text import cells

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
        "trait1.exposure.tsv.gz": "12 rows × 32 columns",
        "stores/*.h5": f"source {study.folder / 'chr1.bed'}",
        "A/*.h5": "gxeflow A file, format version 2",
        "plan/*.json": "n_samples 300",
    }.items():
        assert words in found[next(study.folder.rglob(pattern))][1], pattern


def test_inspect_takes_the_corpus(capsys, monkeypatch):
    monkeypatch.setattr(cells, "COMPILE_FROM_BYTES", 0)  # quicker, over so many files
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


def test_inspect_takes_figures(tmp_path, capsys):
    figure = Figure(figsize=(2, 1), dpi=50)
    for suffix in ("png", "pdf", "svg"):
        figure.savefig(path := tmp_path / f"figure.{suffix}")
        code, text = inspected(path, capsys)
        assert code == 0 and f"Size {path.stat().st_size:,} bytes" in text and f"figure, in {suffix.upper()}" in text
        path.write_bytes(path.read_bytes()[:-30])
        assert "truncated" in inspected(path, capsys)[1]
    (tmp_path / "lock").touch()
    assert inspected(tmp_path / "lock", capsys)[0] == 0


def test_inspect_takes_what_gpuls_writes(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name, values in zip("xy", np.random.default_rng(0).normal(size=(2, 30, 4)), strict=True):
        np.savetxt(f"{name}.txt", values)
    assert gpuls.main(["-x", "x.txt", "-y", "y.txt", "-k", "-o", "fit.RData"]) == 0
    for name, words in {"fit.RData": "contents$ypred numeric matrix, 4 × 30", "fit.Ab.h5": "A float64, 4 × 4"}.items():
        code, text = inspected(name, capsys)
        assert code == 0 and words in text and "command [gpuls, -x, x.txt, -y, y.txt, -k, -o, fit.RData]" in text
