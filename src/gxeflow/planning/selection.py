"""Applying the keep list, the drop list and the kinship table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gxeflow.errors import InputError
from gxeflow.io.cohort import Cohort
from gxeflow.io.sample_lists import listed_samples, relatives_to_drop
from gxeflow.model.arrays import Flags


def select_samples(cohort: Cohort, settings: Mapping[str, Any]) -> dict[str, Flags]:
    """The samples that are left after each step that the config asks for."""
    left, steps = np.ones(cohort.n_samples, dtype=bool), {}
    for key, step in {"keep": "not on the keep list", "drop": "on the drop list", "kinship": "related"}.items():
        if not settings[key]:
            continue
        path = Path(settings[key]).expanduser()
        if key == "kinship":
            left = left & ~relatives_to_drop(path, cohort.samples, left, settings["kinship_cutoff"], cohort.warnings)
        else:
            left = left & (listed_samples(path, cohort.samples, cohort.warnings) == (key == "keep"))
        if not left.any():
            raise InputError("leaves no genotyped sample", file=path, place=f"key `samples.{key}`")
        steps[step] = left
    return steps
