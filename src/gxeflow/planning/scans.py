"""Planning the scans: their groups, and their file names."""

from collections import Counter
from dataclasses import replace

from gxeflow.model.scan.null import count_weights
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Plan, Scan
from gxeflow.planning.sample_sets import Group
from gxeflow.report.names import file_name_part


def add_scans(plan: Plan, group: Group, context_key: str) -> None:
    context, crossed = group.context, plan.config["scan"]["exposure_by_covariates"]
    assert context is not None
    terms, covariates = max(1, len(context.exposure_levels) - 1), len(context.covariates.names)
    n_weights = count_weights(1 + terms + covariates * (1 + crossed * terms), terms)
    for trait, values in group.traits.items():
        stem = f"{file_name_part(trait)}.{file_name_part(context.exposure_name)}"
        scan = Scan(trait, context.exposure_name, group.sample_set, len(values), n_weights, "", stem)
        plan.scans[key_of(context_key, crossed, trait, values)] = scan


def group_scans(plan: Plan) -> None:
    """A group has `traits_per_job` traits with all their exposures, whatever their sample sets."""
    traits, size = plan.config["traits"], plan.config["traits_per_job"]
    ordered = sorted(plan.scans.items(), key=lambda item: traits.index(item[1].trait))
    members: dict[int, list[str]] = {}
    for key, scan in ordered:
        members.setdefault(traits.index(scan.trait) // size, []).append(key)
    # Dots in names, or a file system that ignores case, could give two scans one name.
    stems = Counter(scan.stem.casefold() for scan in plan.scans.values())
    plan.scans.clear()
    for key, scan in ordered:
        stem = scan.stem if stems[scan.stem.casefold()] == 1 else f"{scan.stem}-{key_of(scan.trait, scan.exposure)[:6]}"
        plan.scans[key] = replace(scan, group=key_of(members[traits.index(scan.trait) // size]), stem=stem)
