"""Components and clusters, as a plan takes them."""

from dataclasses import dataclass

import numpy as np

from gxeflow.errors import InputError
from gxeflow.io.array_records import read_arrays
from gxeflow.model.ancestry import Ancestry
from gxeflow.model.arrays import Flags, Floats
from gxeflow.planning.plan import Plan


@dataclass(frozen=True)
class Structure:
    """For every genotyped sample. One that the keep and drop lists remove has NaN, and is in no cluster."""

    components: Floats
    clusters: dict[str, Flags]

    @classmethod
    def of(cls, ancestry: Ancestry, selected: Flags) -> "Structure":
        components, numbers = np.full((len(selected), ancestry.components.shape[1]), np.nan), np.zeros(len(selected))
        components[selected], numbers[selected] = ancestry.components, ancestry.clusters
        return cls(components, {str(number): numbers == number for number in range(1, ancestry.clusters.max() + 1)})


def stand_ins(plan: Plan, selected: Flags) -> Structure:
    """Noise for the components, and everyone in every cluster, so that no real job can be larger."""
    options, n_samples = plan.config["ancestry"], int(selected.sum())
    for name in ("components", "clusters"):
        if options[name] >= n_samples:
            raise InputError(f"must be less than the {n_samples:,} samples", place=f"key `ancestry.{name}`")
    noise = np.random.default_rng(0).standard_normal((len(selected), options["components"]))
    return Structure(noise, {str(number): selected for number in range(1, options["clusters"] + 1)})


def read_ancestry(plan: Plan) -> Ancestry:
    assert plan.ancestry
    return read_arrays(plan.paths.ancestry(plan.ancestry), Ancestry)
