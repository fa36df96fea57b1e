"""Finding the plan for a config and the present state of its inputs."""

from pathlib import Path

from gxeflow import __version__
from gxeflow.config import Config
from gxeflow.planning.hardware import choose_hardware
from gxeflow.planning.inputs import find_files, genotype_key, table_key
from gxeflow.planning.keys import key_of
from gxeflow.planning.paths import Paths
from gxeflow.planning.plan import Plan
from gxeflow.planning.records import read_content, read_record


def current_plan(config: Config, *, on_cluster: bool) -> Plan:
    paths = Paths(Path(config["output"]))
    if paths.provenance.exists():  # refuses the results of a later version, which a run would replace
        read_content(paths.provenance)
    genotypes = {path: genotype_key(path) for path in find_files(config["genotypes"], "genotypes")}
    tables = find_files(config["phenotypes"], "phenotypes")
    lists = [config["variants"], *(config["samples"][name] for name in ("keep", "drop", "kinship"))]
    contents = [table_key(path) for path in (*tables, *(Path(name).expanduser() for name in lists if name))]
    hardware = choose_hardware(config, on_cluster=on_cluster)
    key = key_of(__version__, config, hardware.key, list(genotypes.values()), contents)
    if plan := _stored(paths, key):
        return latest(plan)
    from gxeflow.planning.builder import build_plan  # its imports cost more than reading a plan does

    return latest(build_plan(key, config, hardware, genotypes, tables))


def latest(plan: Plan) -> Plan:
    """The plan itself, or its successor once the ancestry that it awaits is known."""
    if not (plan.awaits_ancestry and plan.paths.ancestry(str(plan.ancestry)).exists()):
        return plan
    key = key_of(plan.key, "with ancestry")
    if successor := _stored(plan.paths, key):
        return successor
    from gxeflow.planning.builder import plan_with_ancestry

    return plan_with_ancestry(plan, key)


def _stored(paths: Paths, key: str) -> Plan | None:
    return read_record(paths.plan(key), Plan) if paths.plan(key).exists() and paths.cohort(key).exists() else None
