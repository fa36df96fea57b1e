"""Finding the plan for a config, the present state of its inputs, and the hardware that it will run on."""

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from gxeflow import __version__
from gxeflow.config import Config
from gxeflow.errors import DeviceError
from gxeflow.files.records import read_record
from gxeflow.linalg import hardware, support
from gxeflow.linalg.memory import GB
from gxeflow.pipeline.inputs import Inputs
from gxeflow.pipeline.output_folder import Provenance, guard_results
from gxeflow.pipeline.ownership import is_own
from gxeflow.pipeline.paths import Paths, key_of, table_key
from gxeflow.pipeline.plan import Hardware, Plan
from gxeflow.pipeline.rules import ANCESTRY, KINSHIP


def current_plan(config: Config, *, on_cluster: bool) -> Plan:
    paths = Paths(Path(config["output"]))
    if is_own(paths.provenance):  # refuses the results of a later version, which a run would replace
        read_record(paths.provenance, Provenance)
    inputs = Inputs.of(config)
    hardware = choose_hardware(config, on_cluster=on_cluster)
    genotype_keys = inputs.genotype_keys(paths)
    key = key_of(
        __version__, config, vars(hardware), [*genotype_keys.values()], [*map(table_key, inputs.lists(config))]
    )
    if not (plan := _stored(paths, key)):
        from gxeflow.pipeline.builder import build_plan  # its imports cost more than reading a plan does

        plan = build_plan(key, config, hardware, inputs, genotype_keys)
    guard_results(plan, inputs)
    return latest(plan)


def latest(plan: Plan) -> Plan:
    """The plan itself, or a successor once the kinship or the ancestry that it awaits is known."""
    while plan.is_provisional:
        awaited = KINSHIP(str(plan.kinship)) if plan.awaits_kinship else ANCESTRY(str(plan.ancestry))
        if not plan.path(awaited).exists():
            break
        key = key_of(plan.key, f"with {awaited.rule.name}")
        if not (stored := _stored(plan.paths, key)):
            from gxeflow.pipeline.builder import successor

            stored = successor(plan, key)
        plan = stored
    return plan


def _stored(paths: Paths, key: str) -> Plan | None:
    return read_record(paths.plan(key), Plan) if paths.plan(key).exists() and paths.cohort(key).exists() else None


def choose_hardware(config: Config, *, on_cluster: bool) -> Hardware:
    if config["device"] == "cpu" or (config["device"] == "auto" and not on_cluster and not _can_use_cards()):
        return Hardware(0, 0)
    # The submitting host's card, if it has one, says nothing about the cluster's.
    sizes = [] if on_cluster else hardware.visible_card_sizes()
    card_bytes = min(sizes, default=int(config["slurm"]["gpu_memory_gb"] * GB))
    if config["gpu_memory_gb"] is not None:
        card_bytes = int(config["gpu_memory_gb"] * GB)
    count = len(hardware.named_cards() or []) if hardware.emulating() and not on_cluster else len(sizes)
    return Hardware(max(card_bytes, 1), config["slurm"]["gpus_per_node"], count)


def require_local_cards(*, own_torch: bool = True) -> None:
    """Spare the user the CPU jobs of a run whose solves are bound to fail."""
    if not (hardware.named_cards() if hardware.emulating() else hardware.visible_card_sizes()):
        raise DeviceError(
            "key `device`: is cuda, but no GPU is visible on this machine; "
            "check CUDA_VISIBLE_DEVICES, or set `device: cpu`"
        )
    if own_torch:
        support.require_support(hardware.visible_cards(), hardware.driver_cuda())


def require_cluster_cards(site: Mapping[str, Any]) -> None:
    """As far as the name of their model tells. Each job checks the cards that it gets."""
    support.require_support(support.cards_named(f"{site['gpu_model']} {site['gpu_constraint']}"), None)


def _can_use_cards() -> bool:
    if hardware.emulating():
        return bool(hardware.named_cards())
    return bool(hardware.visible_card_sizes()) and not metadata.version("torch").endswith("+cpu")
