import pytest
import yaml

from gxeflow.bundle import EXAMPLE_CONFIG, ROOT
from gxeflow.config import read_config, recover_config, schema
from gxeflow.errors import InputError

MINIMAL = "genotypes: a.bed\nphenotypes: t.tsv\ntraits: [bmi]\nexposures: whr\nanalyses: [ols]\n"


def read(tmp_path, text):
    (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(tmp_path / "c.yaml")


def test_defaults(tmp_path):
    config = read(tmp_path, MINIMAL + "qc: {maf: 1e-3}\ncovariates:\nblock_size: 2.5e4\n")
    assert (config["qc"]["maf"], config["qc"]["missing"]) == (0.001, 0.05)
    assert (config["exposures"], config["covariates"], config["block_size"]) == (["whr"], [], 25000)
    assert config["slurm"]["gpus_per_node"] == 4 and config["gpu_memory_gb"] is None


@pytest.mark.parametrize("analysis", ["robust", "partition", "joint"])
def test_a_ridge_of_0_is_refused_with_the_upgrade_step_where_it_would_be_used(tmp_path, analysis):
    text = MINIMAL + "robust: {ridge: 0, calibrate: false}"
    assert read(tmp_path, text)["analyses"] == ["ols"]
    message = r"line 6, key `robust.ridge`: 0 gave release 0.1.0's biased.*remove it, and `calibrate: false` with it"
    with pytest.raises(InputError, match=message):
        read(tmp_path, text.replace("[ols]", f"[{analysis}]"))


def test_names_that_look_like_other_things_stay_text(tmp_path):
    text = MINIMAL.replace("[bmi]", "[010, NO, 1.50, 21001, 2020-01-01]")
    expected = ["010", "NO", "1.50", "21001", "2020-01-01"]
    assert read(tmp_path, text)["traits"] == expected
    merged = recover_config(yaml.safe_load(text) | {"block_size": "7"}, [tmp_path / "c.yaml"])
    assert (merged["traits"], merged["block_size"]) == (expected, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "covariats: [a]", "line 6, key `covariats`: is not a known key; did you mean `covariates`"),
        (MINIMAL + "qc:\n  MAF: 0.1", "line 7, key `qc.MAF`: is not a known key; did you mean `maf`"),
        (MINIMAL.replace("traits", "trait"), "did you mean `traits`"),
        (MINIMAL.replace("traits: [bmi]\n", ""), "key `traits`: is required"),
        (MINIMAL.replace("[ols]", "[monster]"), "cannot be 'monster'; did you mean `monsterlm`"),
        (MINIMAL.replace("[bmi]", "[bmi, bmi]"), "lists 'bmi' twice"),
        (MINIMAL.replace("[bmi]", "[]"), "may not be empty"),
        (MINIMAL + "traits: [ldl]", "line 6: the key `traits` is given twice"),
        (MINIMAL + "block_size: 25,000", "must be a whole number or null, not '25,000'"),
        (MINIMAL + "block_size: true", "must be a whole number or null"),
        (MINIMAL + "qc: {maf: 5}", "must be at most 0.5"),
        (MINIMAL + "qc: {maf: .nan}", "must be a number"),
        (MINIMAL + "slurm: {gpu_model: a100-80}", "use `gpu_constraint`"),
        (MINIMAL + "output: '{x}'", "may not contain braces"),
        (MINIMAL + "qc:\n\tmaf: 0", "line 7: is not valid YAML.*not tabs"),
        (MINIMAL + "covariates: &a [*a]", "line 6, key `covariates`: has no value"),
        (MINIMAL + "covariates: " + "[" * 20 + "]" * 20, "line 6: is nested too deeply"),
        (MINIMAL.encode("utf-16"), "is not UTF-8"),
        (MINIMAL + "output:", "line 6, key `output`: has no value"),
        (MINIMAL + "device:", "line 6, key `device`: has no value"),
        (MINIMAL.replace("traits: ", "traits:\xa0"), "line 3: has a no-break space"),
        (MINIMAL + "covariates: [age,\xa0sex]", "line 6: has a no-break space"),
        (MINIMAL + "qc:\n\xa0\xa0maf: 0", "line 7: has a no-break space"),
        (f"```yaml\n{MINIMAL}```", "line 1: is a Markdown fence"),
        ("# nothing yet\n", "holds no settings"),
        ("- a list", "key: value"),
    ],
)
def test_faults_name_the_file_the_key_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"c.yaml: .*{message}"):
        read(tmp_path, text)


def test_flags_merged_sections_and_tags(tmp_path):
    text = "ols: {intercept: no, interaction: On}\nqc: {<<: {maf: 0.2}}\noutput: !!str 12\nblock_size: 0100\n"
    config = read(tmp_path, MINIMAL + text)
    assert (config["ols"]["intercept"], config["ols"]["interaction"]) == (False, True)
    assert (config["qc"]["maf"], config["output"], config["block_size"]) == (0.2, "12", 100)


def test_no_break_spaces_may_stand_in_names_and_comments(tmp_path):
    config = read(tmp_path, MINIMAL + "covariates: [a\xa0b, 'c,\xa0d']  # note:\xa0kept\n")
    assert config["covariates"] == ["a\xa0b", "c,\xa0d"]


def test_values_from_the_command_line_and_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    typed = {"ols": {"intercept": "false"}, "slurm": {"account": "null"}, "gpu_memory_gb": "null", "output": "~/x"}
    config = recover_config(yaml.safe_load(MINIMAL) | typed, [])
    assert config["ols"]["intercept"] is False and config["output"] == "/home/someone/x"
    assert config["slurm"]["account"] is None and config["gpu_memory_gb"] is None


def manual_tables():
    """The configuration page from its first table on, as the schema has it."""
    top = {key: rule for key, rule in schema()["properties"].items() if "properties" not in rule}
    yield from manual_table(top)
    for key, rule in schema()["properties"].items():
        if key not in top:
            yield from ("", f"## `{key}`", "", rule["description"], "", *manual_table(rule["properties"]))


def manual_table(rules):
    yield from ("| Key | Default | Meaning |", "| --- | --- | --- |")
    for key, rule in rules.items():
        default = f"`{yaml.safe_dump(rule['default']).splitlines()[0]}`" if "default" in rule else "required"
        choices = ", ".join(f"`{choice}`" for choice in rule.get("items", rule).get("enum", []) if choice)
        ending = f" {'Any' if 'items' in rule else 'One'} of {choices}." if choices else ""
        yield f"| `{key}` | {default} | {rule['description']}{ending} |"


def test_the_configuration_page_agrees_with_the_schema():
    page = (ROOT / "docs/reference/configuration.md").read_text()
    assert page[page.index("| Key") :].splitlines() == list(manual_tables())


def test_the_example_is_valid():
    assert read_config(EXAMPLE_CONFIG)["output"] == "results"
