"""A reader finds the chain in `workflow/`, and in the manual."""

import re

from studies import CHECKOUT, run_command

from gxeflow.pipeline.schedule import CHECKPOINTS
from gxeflow.pipeline.task import KINDS


def test_every_kind_of_job_has_a_described_rule_and_a_place_in_the_manual(tmp_path):
    listing = run_command(
        ["snakemake", "--snakefile", CHECKOUT / "workflow/Snakefile", "--list-rules"], tmp_path
    ).stdout
    assert set(re.findall(r"^(\w+) \(\w.+\.\)$", listing, re.MULTILINE)) == {"all", *KINDS}, listing
    rules = "".join(path.read_text() for path in CHECKOUT.glob("workflow/rules/*.smk"))
    assert set(re.findall(r"^checkpoint (\w+):", rules, re.MULTILINE)) == {kind.rule for kind in CHECKPOINTS}
    assert set(re.findall(r">(\w+)</text>", (CHECKOUT / "docs/rules.svg").read_text())) | {"shared_ancestry"} == {
        "all",
        *KINDS,
    }
    assert all(f"`{rule}`" in (CHECKOUT / "docs/reference/workflow.md").read_text() for rule in KINDS)
