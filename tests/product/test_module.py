"""The workflow as a module of another."""

import pytest
import yaml
from studies import Study, assert_same_numbers, run_command

pytestmark = pytest.mark.product

SNAKEFILE = """
import gxeflow

configfile: "outer.yaml"

rule all:
    input: "first/report.html", "lines.txt"

module first:
    snakefile: gxeflow.SNAKEFILE
    config: config["gxe"] | {"output": "first"}

use rule * from first as first_*

module second:
    snakefile: gxeflow.SNAKEFILE
    config: config["gxe"] | {"output": "second", "analyses": ["ols"]}

use rule * from second as second_*

rule count:
    input: "second/blocks.tsv"
    output: "lines.txt"
    shell: "wc -l < {input} > {output}"
"""


def test_two_studies_run_inside_another_workflow(tmp_path):
    alone = Study.simulated(tmp_path, analyses=["robust", "scan"], ancestry={"components": 1}).run_in_process()
    (tmp_path / "outer.yaml").write_text(yaml.safe_dump({"gxe": alone.config, "unknown_to_gxeflow": 1}))
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    done = run_command(["snakemake", "--cores", "2"], tmp_path)
    assert done.returncode == 0, done.stdout
    assert "rule count:" in done.stdout and "Finished jobid" in done.stdout  # the host's output is its own
    assert_same_numbers(alone, Study(tmp_path, **alone.config | {"output": tmp_path / "first"}))
    assert int((tmp_path / "lines.txt").read_text()) == 3
    assert "Nothing to be done" in run_command(["snakemake", "--cores", "2"], tmp_path).stdout
