"""A small study with every kind of input, the edits that users make to one, and the check that a rerun is fresh."""

import copy
import gzip
import shutil

import h5py
import numpy as np
import pandas as pd
import yaml
from jsonschema import Draft202012Validator
from studies import Study

from gxeflow import GxeflowError
from gxeflow.config import schema

N, M = 160, 16  # samples, and variants in a file
IDS = [f"S{number}" for number in range(N)]
NUMBERS = (0, 0.02, 0.1, 0.2, 0.35, 1, 2, 3, 5, 12, 40)
# The values to try for each key whose values the schema does not list. A new key of that kind must be added here.
TEXTS = {
    "genotypes": [["chr1.bed", "chr2.bed"], ["chr3.bed", "chr1.bed"], ["chr*.bed", "bare.txt"]],
    "phenotypes": [["traits.tsv", "more.tsv"]],
    "traits": [["y"], ["case", "y", "z"]],
    "exposures": [["smoker"], ["e", "smoker"]],
    "covariates": [[], ["age", "site"]],
    "variants": ["bare.bim"],
    "sample_file": [["bgen.sample"]],
    "annotations": [{"other": "some.txt"}, {"first": "some.bed", "second": "some.txt"}],
    "scores": [{"own": "z"}, {"first": "score.txt", "second": "other.txt"}],
    "sets.file": ["some.bed", "sets.txt"],
    "sets.annotation": ["other_kinds.txt"],
    "sets.masks": [{"all": ["LoF", "missense"]}],
    "sets.genotypes": [["chr1.bed"]],
    "prevalence": [{"case": 0.1}],
    "trait_types": [{"case": {"type": "quantitative"}}, {"case": {"type": "binary"}}, {"case": {"type": "ordinal"}}],
    "derive": [{"z": "y"}, {"older": "age > 50"}],
    "strata": [["smoker"], ["site"]],
    "samples.where": ["age > 48", "site != 'a'"],
    "tables.visit_column": ["age"],
    "samples.sex": ["smoker"],
    "genes": [None, "some.bed"],
    "output": ["moved"],
    "tables.id_column": ["IID"],
    "tables.missing": [["50"]],
    "tables.separator": ["\t"],
    "tables.encoding": ["latin-1"],
    "tables.categorical": [["smoker"], ["age"]],
    "tables.numeric": [["age"]],
    "tables.reference": [{"case": "yes"}],
    "tables.sheet": ["first"],
    "samples.keep": ["most.txt"],
    "samples.drop": ["few.txt"],
    "samples.kinship": [["pairs.kin0"], ["auto"], ["none"]],
    "qc.keep": ["some.txt"],
    "qc.drop": ["some.txt"],
    "qc.regions": [["1-2"], ["some.bed"]],
    "scan.genotypes": [["early.bed"], ["late.bed"], ["dosages.txt"]],
    "scan.condition": [["v1_3"], []],
    "scan.genome_assembly": ["GRCh38"],
    **{
        f"slurm.{key}": ["other"]
        for key in ("cpu_partition", "gpu_partition", "gpu_model", "gpu_constraint", "account")
    },
}
BASE = {
    "genotypes": "chr*.bed",
    "phenotypes": "traits.tsv",
    "traits": ["y", "case"],
    "exposures": ["e"],
    "covariates": ["age"],
    "analyses": ["robust", "scan"],
    "annotations": {"first": "some.bed"},
    "genes": "genes.bed",
    "output": "results",
    "gram_on": "gpu",
    "scan": {"lead_p": 0.02, "min_cell_count": 2},
}
# What a section's keys need if they are to matter.
NEEDED = {
    "ols": {"analyses": ["ols", "monsterlm"]},
    "annotations": {"analyses": ["robust", "partition"]},
    "scores": {"analyses": ["scores"], "scores": {"first": "score.txt"}},
    "sets": {"analyses": ["sets"], "sets.maf": 0.5},
    **{
        f"sets.{key}": {
            "analyses": ["sets"],
            "sets.maf": 0.5,
            "sets.annotation": "kinds.txt",
            "sets.masks": {"m": ["LoF"]},
        }
        for key in ("annotation", "masks")
    },
    "ancestry": {"ancestry.components": 1},
    "variants": {"genotypes": ["chr*.bed", "bare.txt"]},
    "samples.relatives": {"samples.kinship": ["pairs.kin0"]},
    "samples.kinship_cutoff": {"samples.kinship": ["pairs.kin0"]},
    "samples.sex": {"genotypes": ["chr*.bed", "x.bed"], "analyses": ["scan"], "scan.x_males": 1},
    "scan.x_males": {"genotypes": ["chr*.bed", "x.bed"]},
    "qc.ld_window": {"qc.ld_r2": 0.01},
    "qc.ld_step": {"qc.ld_r2": 0.01},
    "qc.info": {"scan.genotypes": ["dosages.txt"]},
    "robust": {"analyses": ["robust", "scan"], "scan.predictions": True},
    "scan": {"analyses": ["robust", "scan"]},
    "scan.adjust_exposures": {"exposures": ["e", "smoker"]},
}
# These say how the work was done, and may differ where it was done on another route or device.
HOW_COLUMNS = ["iterations", "residual", "gpus", "gpus_emulated"]


def config_keys(section=None, prefix=""):
    """Each key's part of the schema, under its dotted name."""
    found = {}
    for name, rule in (section or schema())["properties"].items():
        found |= config_keys(rule, f"{prefix}{name}.") if "properties" in rule else {prefix + name: rule}
    return found


def candidates(key):
    """Values that the schema allows for a key."""
    rule = config_keys()[key]
    choices, types = rule.get("items", rule).get("enum"), np.atleast_1d(rule.get("type", [])).tolist()
    if choices and "array" in types:
        return [[one] for one in choices] + [choices[:-1]]
    if choices or "boolean" in types:
        return choices or [True, False]
    if {"number", "integer"} & set(types):
        return list(filter(Draft202012Validator(rule).is_valid, NUMBERS))
    return TEXTS[key]


def write_bed(stem, calls, chromosome, ids):
    codes = np.pad(np.array([3, 2, 0, 1], np.uint8)[calls.T], ((0, 0), (0, -len(ids) % 4)))  # 3 is a missing call
    packed = (codes.reshape(len(codes), -1, 4) << np.uint8([0, 2, 4, 6])).sum(2).astype(np.uint8)
    stem.with_suffix(".bed").write_bytes(b"l\x1b\x01" + packed.tobytes())
    write_bim(stem, chromosome)
    stem.with_suffix(".fam").write_text("".join(f"{one} {one} 0 0 0 -9\n" for one in ids))


def write_bim(stem, chromosome):
    stem.with_suffix(".bim").write_text(
        "".join(f"{chromosome} v{chromosome}_{j} 0 {900 * j + 1} A G\n" for j in range(M))
    )


class EditedStudy(Study):
    """Its paths are relative, so it must be run from its folder."""

    def __init__(self, folder, seed, **changes):
        self.rng = rng = np.random.default_rng(seed)
        self.calls = calls = rng.binomial(2, rng.uniform(0.05, 0.5, (5, 1, M)), (5, N, M))
        effects, (e, *noise) = rng.normal(0, 0.15, (3, M)), rng.standard_normal((4, N))
        genetic = np.einsum("cnm,cm->n", calls[:3], effects)
        table = pd.DataFrame({"IID": IDS, "y": genetic + 0.5 * e * calls[0, :, 5] + noise[0], "z": noise[1], "e": e})
        table = table.assign(case=np.where(genetic + noise[2] > np.median(genetic), "yes", "no"))
        table = table.assign(smoker=rng.integers(2, size=N), age=rng.integers(48, 54, N), site=rng.choice([*"abc"], N))
        table.loc[rng.random(N) < 0.1, "y"] = np.nan
        table.to_csv(folder / "traits.tsv", sep="\t", index=False, na_rep="NA")
        table.loc[5:, ["IID"]].assign(unused=1).to_csv(folder / "more.tsv", sep="\t", index=False)
        calls[rng.random(calls.shape) < 0.02] = 3
        for number in (1, 2, 3):
            write_bed(folder / f"chr{number}", calls[number - 1], number, IDS)
        write_bed(folder / "early", calls[0, :-6], 1, IDS[:-6])
        write_bed(folder / "late", calls[0, 6:], 1, IDS[6:])
        is_male = table.smoker.to_numpy()[:, None] == 1
        write_bed(folder / "x", np.where(is_male & (calls[3] == 1), 2, calls[3]), "X", IDS)
        write_bim(folder / "bare", 4)
        np.savetxt(folder / "bare.txt", calls[3] % 3, fmt="%d")
        dosages = 1 + (calls[4] % 3 - 1) * rng.uniform(0.3, 1, M)
        np.savetxt(folder / "dosages.txt", dosages, fmt="%.3f")
        files = {
            "most.txt": IDS[8:],
            "few.txt": IDS[20:26],
            "some.txt": [f"v{chromosome}_{j}" for chromosome in (1, 2, 3) for j in range(0, M, 2)],
            "some.bed": [f"{1 + j % 2}\t{2000 * j}\t{2000 * j + 4000}\tPART{j}" for j in range(6)],
            "genes.bed": ["1\t3000\t5000\tGENE", "3\t0\t100\tOTHER"],
            "pairs.kin0": ["ID1 ID2 Kinship", *(f"S{j} S{j + 1} {0.25 / (1 + j % 4)}" for j in range(0, 30, 3))],
            "score.txt": [f"v{1 + j % 2}_{j} A {j - 7}" for j in range(M)],
            "other.txt": [f"v3_{j} G 0.{j + 1}" for j in range(M)],
            "sets.txt": [f"SET{k} {k} 1 v{k}_1,v{k}_2,v{k}_5" for k in (1, 2)],
            "kinds.txt": [f"v1_{j} GENE {'LoF' if j % 2 else 'missense'}" for j in range(M)],
            "other_kinds.txt": [f"v1_{j} GENE {'missense' if j % 2 else 'LoF'}" for j in range(M)],
            "bgen.sample": ["ID_1 ID_2 missing", "0 0 0"],
        }
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines))
        super().__init__(folder, **copy.deepcopy(BASE))
        self.change(changes)

    def change(self, changes):
        """Set keys by their dotted names."""
        for key, value in changes.items():
            section, _, name = key.rpartition(".")
            if key == "output":
                shutil.move(self.output, value)
            self.set(**{section: self.config.get(section, {}) | {name: value}} if section else {name: value})
        return self

    def other_values(self, key):
        section, _, name = key.rpartition(".")
        present = (self.config.get(section, {}) if section else self.config).get(
            name, config_keys()[key].get("default")
        )
        others = [value for value in candidates(key) if value != present]
        return [others[at] for at in self.rng.permutation(len(others))]

    # Edits of files

    def edit_a_cell(self, column):
        def edit(frame):
            frame.loc[self.rng.integers(N), column] = self.rng.choice([np.nan, *frame[column].dropna().unique()])

        self.edit_table(edit)

    def reorder_table(self):
        self.edit_table(lambda frame: frame.iloc[self.rng.permutation(N), ::-1])

    def edit_a_call(self, number):
        self.calls[number - 1, self.rng.integers(N, size=9), self.rng.integers(M)] = 2
        write_bed(self.folder / f"chr{number}", self.calls[number - 1], number, IDS)

    def reorder_samples(self, number):
        order = self.rng.permutation(N)
        write_bed(self.folder / f"chr{number}", self.calls[number - 1, order], number, np.array(IDS)[order])

    def swap_two_ids(self, number):
        path = self.folder / f"chr{number}.fam"
        first, second, *rest = path.read_text().splitlines(keepends=True)
        path.write_text("".join([second, first, *rest]))

    def swap_alleles(self, stem):
        path = self.folder / f"{stem}.bim"
        path.write_text(path.read_text().replace(" A G", " C T", 3))

    def drop_a_line(self, name):
        path = self.folder / name
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))

    def delete_some_work(self):
        """Single files, or whole folders, and perhaps a result."""
        work, rng = self.output / "work", self.rng
        files = sorted(path for path in work.rglob("*") if path.is_file())
        folders = sorted({path.parent for path in files})
        chosen = {folder for folder in folders if rng.random() < 0.25} if rng.random() < 0.5 else set()
        results = sorted(self.output.glob("*.tsv")) + sorted(self.output.glob("scan/*"))
        for path in (*files, *results):
            if path.parent in chosen or rng.random() < (0.05 if chosen else 0.15):
                path.unlink()

    # Checking

    def outcome(self):
        try:
            self.run_in_process()
        except GxeflowError as error:
            return str(error)
        return None

    def assert_rerun_is_fresh(self, run=None):
        """Return whether the study can be run at all."""
        failure = (run or EditedStudy.outcome)(self)
        fresh = copy.copy(self)
        fresh.path, fresh.config = self.folder / "fresh.yaml", copy.deepcopy(self.config)
        shutil.rmtree(fresh.set(output="fresh").output, ignore_errors=True)
        expected = fresh.outcome()
        assert (failure is None) == (expected is None), failure or expected
        if not failure:
            assert_same_results(self.output, fresh.output)
        return not failure


def results_in(folder):
    found = (*folder.glob("*.tsv"), *folder.glob("*.h5"), *folder.glob("scan/*"))
    # That one is never removed.
    return {str(path.relative_to(folder)): path for path in found if path.name != "kinship.tsv"}


def assert_same_results(folder, fresh):
    found, expected = results_in(folder), results_in(fresh)
    assert found.keys() == expected.keys()
    for name, paths in ((name, (found[name], expected[name])) for name in found):
        if name.endswith(".yaml"):
            one, other = (yaml.safe_load(path.read_text()) | {"data_file_md5sum": None} for path in paths)
            notes = (yaml.safe_load(own.pop("author_notes"))["interaction"] for own in (one, other))
            assert one == other, name
            pd.testing.assert_frame_equal(*map(pd.json_normalize, notes), rtol=1e-6, obj=name)
        elif name.endswith(".h5"):
            one, other = map(datasets_in, paths)
            assert one.keys() == other.keys()
            for key, values in one.items():
                same = (
                    np.allclose(values, other[key], 1e-5, 1e-7)
                    if values.dtype.kind == "f"
                    else (values == other[key]).all()
                )
                assert same, key
        elif (
            len({gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes() for path in paths})
            > 1
        ):
            pd.testing.assert_frame_equal(*map(comparable, paths), rtol=1e-5, atol=1e-8, obj=name)


def comparable(path):
    table = pd.read_csv(path, sep="\t", na_values="#NA").drop(columns=HOW_COLUMNS, errors="ignore")
    return table[~table.note.str.contains("EMULATE")].reset_index(drop=True) if path.name == "notes.tsv" else table


def datasets_in(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
