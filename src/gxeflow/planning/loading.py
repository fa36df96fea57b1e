"""Finding the plan for a config and the present state of its inputs."""

from pathlib import Path

from gxeflow import __version__
from gxeflow.config import Config
from gxeflow.planning.hardware import choose_hardware
from gxeflow.planning.inputs import find_files, genotype_key, table_key
from gxeflow.planning.keys import key_of
from gxeflow.planning.paths import Paths
from gxeflow.planning.plan import Plan
from gxeflow.planning.records import read_record


def current_plan(config: Config, *, on_cluster: bool) -> Plan:
    genotypes = {path: genotype_key(path) for path in find_files(config["genotypes"], "genotypes")}
    tables = find_files(config["phenotypes"], "phenotypes")
    lists = [config["variants"], *(config["samples"][name] for name in ("keep", "drop", "kinship"))]
    contents = [table_key(path) for path in (*tables, *(Path(name).expanduser() for name in lists if name))]
    hardware = choose_hardware(config, on_cluster=on_cluster)
    key = key_of(__version__, config, hardware.key, list(genotypes.values()), contents)
    paths = Paths(Path(config["output"]))
    if paths.plan(key).exists() and paths.cohort(key).exists():
        return read_record(paths.plan(key), Plan)
    from gxeflow.planning.builder import build_plan  # its imports cost more than reading a plan does

    return build_plan(key, config, hardware, genotypes, tables)
