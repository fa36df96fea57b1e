"""The names that release 0.1.0 gave to programs: in Python, in a config, on the command line and in Snakemake.

Additions pass. A failure here means that somebody's program would break, so mend the code and not these lists.

`block_size` and `null_traits` were 25,000 and 20. None stands for those values wherever the estimator is the released
one, which `tests/workflow/test_robust.py` checks. The defaults that size jobs or say `auto` come to the released values
in a small study, which `tests/workflow/test_choices.py` checks.
"""

import inspect
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import gxeflow

QC = "maf=0.01, max_missing=0.05, device='auto'"
COLUMNS = "genotypes, traits, exposures, covariates=None"
SIGNATURES = {
    "robust": f"{COLUMNS}, *, missing='exact', null_traits=None, block_size=None, chromosomes=None, {QC}",
    "monsterlm": f"{COLUMNS}, *, block_size=25000, chromosomes=None, {QC}",
    "ols": f"{COLUMNS}, *, intercept=True, interaction=True, environment=True, normalize=(), block_size=25000, "
    f"chromosomes=None, {QC}",
    "scan": f"{COLUMNS}, *, errors='robust', exposure_by_covariates=True, min_cell_count=10, lead_p=5e-8, "
    f"clump_kb=500, {QC}",
    "ancestry": f"genotypes, components, *, clusters=0, variants=100000, seed=1, {QC}",
    "read_genotypes": "path, *, n_samples=None",
    "read_table": "path, *, options=gxeflow.TableOptions(), columns=None",
    "TableOptions": "id_column=None, missing=None, decimal=None, separator=None, encoding=None, categorical=(), "
    "sheet=None",
    "InputError": "cause, *, file=None, place=None",
}
RESULT_FIELDS = {
    "VarianceResult": "variance variance_by_chromosome blocks samples notes missing coefficients",
    "ScanResult": "variants lead_variants inflation samples notes missing",
    "AncestryResult": "components clusters explained",
}

REQUIRED_KEYS = {"genotypes", "phenotypes", "traits", "exposures", "analyses"}
DEFAULTS = {
    "covariates": [],
    "variants": None,
    "output": "results",
    "block_size": None,
    "block_borders": "even",
    "device": "auto",
    "gram_on": "auto",
    "gpu_memory_gb": None,
    "traits_per_job": None,
    "blocks_per_job": None,
    "checkpoint_minutes": 15,
    "tables.id_column": None,
    "tables.missing": None,
    "tables.decimal": None,
    "tables.separator": None,
    "tables.encoding": None,
    "tables.categorical": [],
    "tables.sheet": None,
    "samples.keep": None,
    "samples.drop": None,
    "samples.kinship": None,
    "samples.kinship_cutoff": 0.0884,
    "qc.maf": 0.01,
    "qc.missing": 0.05,
    "qc.ld_r2": None,
    "qc.ld_window": 1000,
    "qc.ld_step": 50,
    "ancestry.components": 0,
    "ancestry.clusters": 0,
    "ancestry.variants": 100000,
    "ancestry.smallest_cluster": 100,
    "ancestry.seed": 1,
    "robust.missing": "auto",
    "robust.null_traits": None,
    "ols.intercept": True,
    "ols.interaction": True,
    "ols.environment": True,
    "ols.normalize": [],
    "scan.errors": "robust",
    "scan.exposure_by_covariates": True,
    "scan.min_cell_count": 10,
    "scan.lead_p": 5e-8,
    "scan.clump_kb": 500,
    "scan.genome_assembly": "NR",
    "scan.chunk_size": None,
    "slurm.cpu_partition": None,
    "slurm.gpu_partition": None,
    "slurm.gpu_model": None,
    "slurm.gpu_constraint": None,
    "slurm.gpu_flag": "gpus",
    "slurm.gpus_per_node": 4,
    "slurm.gpu_memory_gb": 16,
    "slurm.account": None,
}
CHOICES = {
    "analyses": {"ols", "monsterlm", "robust", "scan"},
    "block_borders": {"even", "low_ld"},
    "device": {"auto", "cpu", "cuda"},
    "gram_on": {"cpu", "gpu"},
    "tables.decimal": {".", ",", None},
    "robust.missing": {"exact", "shared"},
    "ols.normalize": {"G", "GxE", "E"},
    "scan.errors": {"robust", "model"},
    "slurm.gpu_flag": {"gpus", "gres"},
}

# `|` joins the spellings of one flag, and `=` marks a flag that takes a value.
FLAGS = {
    "gxeflow": "--version",
    "gxeflow init": "",
    "gxeflow run": "",
    "gxeflow check": "--profile=",
    "gxeflow clean": "--matrices -n|--dry-run",
    "gxeflow inspect": "--values --config=",
    "gxeflow simulate": "--samples= --variants= --traits= --chromosomes= --seed= --missing= --scenario=",
    "gpuls": "--version -x= -y= -e= -o= -i -n -t -q -r -s -p -g -k -a= -b= -d=",
    "gpuls --compute-Ab": "--compute-Ab --compute-ls --compute-slow -X= -y= -e= -Ab= -o= -g|--gpu-guess= "
    "-i|--intercept -n|--interaction -t|--environment -qx|--quantile-x -qe|--quantile-e -qi|--quantile-interaction "
    "-p|--precondition",
}
SIMULATE_DEFAULTS = (
    "--samples=4000 --variants=1000 --traits=3 --chromosomes=2 --seed=1 --missing=0.002 --scenario=normal"
)
SCENARIOS = "normal null skewed rare noise rare-noise ancestry wide missing"

RULES = (
    "all convert cut_blocks ancestry design_model design_traits ab_matrix ab_vectors solve ab_solve scan_null scan "
    "scan_table summarize report"
)


def test_the_package_exports_every_name():
    assert {*SIGNATURES, *RESULT_FIELDS, "GxeflowError", "SNAKEFILE", "__version__"} <= set(gxeflow.__all__)
    assert all(hasattr(gxeflow, name) for name in gxeflow.__all__)
    assert Path(gxeflow.SNAKEFILE).is_file() and re.match(r"\d+\.\d+", gxeflow.__version__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_call_means_what_it_did(name):
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    present = inspect.signature(getattr(gxeflow, name)).parameters
    assert [word for word in present if word in released] == list(released)
    positional = [word for word, one in released.items() if one.kind is one.POSITIONAL_OR_KEYWORD]
    assert list(present)[: len(positional)] == positional
    for word, one in present.items():
        if word in released:
            assert one.kind is released[word].kind, word
            assert released[word].default in (one.empty, one.default), word
        else:
            assert one.default is not one.empty or one.kind is one.VAR_KEYWORD, f"{word} is new, and has no default"


@pytest.mark.parametrize("name", RESULT_FIELDS)
def test_a_result_has_its_fields(name):
    released = RESULT_FIELDS[name].split()
    assert list(inspect.signature(getattr(gxeflow, name)).parameters)[: len(released)] == released


def test_an_error_is_caught_and_read_as_it_was():
    error = gxeflow.InputError("is empty", file="traits.tsv", place="line 2")
    assert isinstance(error, gxeflow.GxeflowError) and isinstance(error, ValueError)
    assert (error.cause, error.file, error.place) == ("is empty", "traits.tsv", "line 2")


def config_keys(section, prefix=""):
    """Each key's dotted name, its part of the schema, and whether it is required."""
    for name, part in section["properties"].items():
        yield prefix + name, part, name in section.get("required", ())
        if "properties" in part:
            yield from config_keys(part, f"{prefix}{name}.")


def test_a_config_means_what_it_did():
    schema = yaml.safe_load((Path(gxeflow.SNAKEFILE).parent / "schemas" / "config.schema.yaml").read_text())
    keys = {name: part for name, part, _ in config_keys(schema)}
    required = {name for name, _, is_required in config_keys(schema) if is_required}
    released_sections = {name.rpartition(".")[0] for name in DEFAULTS}
    assert {name for name in required if name.rpartition(".")[0] in released_sections} <= REQUIRED_KEYS <= set(keys)
    assert {name: keys[name]["default"] for name in DEFAULTS if name in keys} == DEFAULTS
    for name, choices in CHOICES.items():
        assert choices <= set(keys[name].get("items", keys[name])["enum"]), name


@pytest.fixture
def help_of(monkeypatch, capsys):
    def printed(command):
        words = command.split()
        (script,) = metadata.entry_points(group="console_scripts", name=words[0])
        monkeypatch.setattr(sys, "argv", [*words, "--help"])
        with pytest.raises(SystemExit) as ending:
            sys.exit(script.load()())
        assert not ending.value.code
        return capsys.readouterr().out

    return printed


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_takes_its_flags(command, help_of):
    present = []
    for entry in re.findall(r"^  (-\S+(?: \S+)*)", help_of(command), re.MULTILINE):
        words = entry.replace(", ", " ").split()
        present.append(({word for word in words if word.startswith("-")}, not words[-1].startswith("-")))
    for flag in ["-h|--help", *FLAGS[command].split()]:
        spellings, takes_value = set(flag.removesuffix("=").split("|")), flag.endswith("=")
        assert any(spellings <= found and takes_value == has_value for found, has_value in present), flag


def test_simulate_has_its_scenarios_and_defaults(help_of, tmp_path):
    assert set(SCENARIOS.split()) <= set(re.search(r"--scenario \{(.*?)\}", help_of("gxeflow simulate"))[1].split(","))
    for folder, flags in {"implied": "", "stated": SIMULATE_DEFAULTS}.items():
        subprocess.run([sys.executable, "-m", "gxeflow", "simulate", tmp_path / folder, *flags.split()], check=True)
    for name in ("chr1.bed", "chr2.bed", "traits.tsv", "truth.tsv"):
        assert (tmp_path / "implied" / name).read_bytes() == (tmp_path / "stated" / name).read_bytes()


def test_the_workflow_has_its_rules(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "gxeflow", "simulate", tmp_path, "--samples=400", "--variants=20"], check=True
    )
    words = ["snakemake", "--snakefile", gxeflow.SNAKEFILE, "--configfile", "config.yaml", "--list-rules"]
    done = subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert set(RULES.split()) <= set(re.findall(r"^\w+", done.stdout, re.MULTILINE)), done.stdout + done.stderr
