"""The names that the released manual shows to programs: in Python, in a config, on the command line and in Snakemake.

Additions pass. A failure here means that somebody's program would break, so mend the code and not these lists.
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

# Those after `*` are given by name.
ARGUMENTS = {
    "robust": (
        "genotypes traits exposures covariates * missing null_traits block_size chromosomes maf max_missing "
        "device ld_r2 ld_window ld_step block_borders ridge calibrate info hwe kinship"
    ),
    "monsterlm": (
        "genotypes traits exposures covariates * block_size chromosomes maf max_missing device ld_r2 ld_window "
        "ld_step block_borders info hwe"
    ),
    "ols": (
        "genotypes traits exposures covariates * intercept interaction environment normalize block_size "
        "chromosomes maf max_missing device ld_r2 ld_window ld_step block_borders info hwe"
    ),
    "scan": (
        "genotypes traits exposures covariates * errors exposure_by_covariates min_cell_count lead_p clump_kb maf "
        "max_missing device refit exposure_curve scale info hwe kinship predictions chromosomes adjust_exposures "
        "clump_r2 condition genes"
    ),
    "ancestry": "genotypes components * clusters variants seed maf max_missing device ld_r2 ld_window ld_step info hwe",
    "partition": (
        "genotypes traits exposures covariates annotations * missing calibrate block_size chromosomes maf "
        "max_missing info hwe kinship device"
    ),
    "joint": (
        "genotypes traits exposures covariates * missing calibrate block_size chromosomes maf max_missing info "
        "hwe kinship device"
    ),
    "meta": "cohorts output * lead_p clump_kb genes same_strand same_units autosomes",
    "export": "results output * format",
    "read_genotypes": "path * n_samples sample_file regions ids autosomes",
    "read_table": "path * options columns",
    "TableOptions": "id_column missing decimal separator encoding categorical sheet reference numeric",
    "InputError": "cause * file place",
}
RESULT_FIELDS = {
    "VarianceResult": "variance variance_by_chromosome blocks samples notes missing coefficients",
    "ScanResult": "variants lead_variants inflation samples notes missing lead_effects",
    "AncestryResult": "components clusters explained",
    "PartsResult": "parts samples notes missing",
    "MetaResult": "output findings lead_variants replication cohorts inflation notes",
}

REQUIRED_KEYS = {"genotypes", "phenotypes", "traits", "exposures", "analyses"}
KEYS = {
    "": (
        "genotypes phenotypes traits exposures analyses covariates variants sample_file autosomes annotations "
        "genes output block_size block_borders device gram_on gpu_memory_gb traits_per_job blocks_per_job "
        "checkpoint_minutes"
    ),
    "tables.": "id_column missing decimal separator encoding categorical numeric reference sheet",
    "samples.": "keep drop kinship relatives kinship_cutoff",
    "qc.": "maf missing info hwe keep drop regions ld_r2 ld_window ld_step",
    "ancestry.": "components clusters variants smallest_cluster seed",
    "robust.": "missing null_traits ridge calibrate",
    "ols.": "intercept interaction environment normalize",
    "scan.": (
        "genotypes errors exposure_by_covariates min_cell_count lead_p clump_kb clump_r2 condition "
        "genome_assembly chunk_size refit exposure_curve scale adjust_exposures predictions"
    ),
    "slurm.": "cpu_partition gpu_partition gpu_model gpu_constraint gpu_flag gpus_per_node gpu_memory_gb account",
}
CHOICES = {
    "analyses": {"ols", "monsterlm", "robust", "scan", "partition", "joint"},
    "block_borders": {"even", "low_ld"},
    "device": {"auto", "cpu", "cuda"},
    "gram_on": {"auto", "cpu", "gpu"},
    "tables.decimal": {".", ",", None},
    "robust.missing": {"auto", "exact", "shared"},
    "samples.relatives": {"drop", "keep"},
    "scan.scale": {"raw", "rank"},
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
    "gxeflow meta": "--output= --lead-p= --clump-kb= --genes= --same-strand --same-units --autosomes=",
    "gxeflow export": "--format= --output=",
    "gxeflow clean": "--matrices -n|--dry-run",
    "gxeflow inspect": "--values --config=",
    "gxeflow simulate": "--samples= --variants= --traits= --chromosomes= --seed= --missing= --scenario=",
    "gpuls": "--version -x= -y= -e= -o= -i -n -t -q -r -s -p -g -k -a= -b= -d=",
    "gpuls --compute-Ab": "--compute-Ab --compute-ls --compute-slow -X= -y= -e= -Ab= -o= -g|--gpu-guess= "
    "-i|--intercept -n|--interaction -t|--environment -qx|--quantile-x -qe|--quantile-e -qi|--quantile-interaction "
    "-p|--precondition",
}
SCENARIOS = "normal null skewed rare noise rare-noise ancestry wide missing"

RULES = (
    "all convert cut_blocks ancestry design_model design_traits ab_matrix ab_vectors solve ab_solve scan_null scan "
    "scan_table summarize report kinship survey annotate condition genes predict probes scan_labels"
)


def test_the_package_exports_every_name():
    assert {*ARGUMENTS, *RESULT_FIELDS, "GxeflowError", "SNAKEFILE", "__version__"} <= set(gxeflow.__all__)
    assert all(hasattr(gxeflow, name) for name in gxeflow.__all__)
    assert Path(gxeflow.SNAKEFILE).is_file() and re.match(r"\d+\.\d+", gxeflow.__version__)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_function_takes_its_arguments(name):
    positional, _, named = (words.split() for words in ARGUMENTS[name].partition("*"))
    present = inspect.signature(getattr(gxeflow, name)).parameters
    assert list(present)[: len(positional)] == positional and set(named) <= set(present)
    assert all(present[word].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD for word in positional)
    assert all(one.default is not one.empty for word, one in present.items() if word not in (*positional, *named))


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


def test_a_config_takes_its_keys():
    schema = yaml.safe_load((Path(gxeflow.SNAKEFILE).parent / "schemas" / "config.schema.yaml").read_text())
    keys = {name: part for name, part, _ in config_keys(schema)}
    required = {name for name, _, is_required in config_keys(schema) if is_required}
    assert required <= REQUIRED_KEYS and {prefix + name for prefix, own in KEYS.items() for name in own.split()} <= set(
        keys
    )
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


def test_simulate_has_its_scenarios(help_of):
    assert set(SCENARIOS.split()) <= set(re.search(r"--scenario \{(.*?)\}", help_of("gxeflow simulate"))[1].split(","))


def test_the_workflow_has_its_rules(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "gxeflow", "simulate", tmp_path, "--samples=400", "--variants=20"], check=True
    )
    words = ["snakemake", "--snakefile", gxeflow.SNAKEFILE, "--configfile", "config.yaml", "--list-rules"]
    done = subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert set(RULES.split()) <= set(re.findall(r"^\w+", done.stdout, re.MULTILINE)), done.stdout + done.stderr
