"""Traits from genetic scores."""

from typing import Any

import numpy as np

from gxeflow.model.arrays import Floats
from gxeflow.model.transforms import standardise

G_SHARE = 0.2
GXE_SHARE = 0.1
E_SHARE = 0.02


def simulate_table(rng: np.random.Generator, scores: Floats) -> tuple[dict[str, Floats], list[tuple[str, str, float]]]:
    """The table's columns, and (trait, component, share of variance). `scores` is [2, traits, samples].

    Every second trait has no G×E.
    """
    n = scores.shape[2]
    exposure = rng.standard_normal((n,))
    columns, truth = dict[str, Floats](), []
    for index in range(scores.shape[1]):
        main, modifier = scores[:, index]
        shares = {"G": G_SHARE, "GxE": 0.0 if index % 2 else GXE_SHARE, "E": E_SHARE}
        parts = {"G": main, "GxE": standardise(modifier) * exposure, "E": exposure}
        trait = np.sqrt(1 - sum(shares.values())) * standardise(rng.standard_normal((n,)))
        for component, share in shares.items():
            trait += np.sqrt(share) * standardise(parts[component])
            truth.append((f"trait{index + 1}", component, share))
        columns[f"trait{index + 1}"] = trait
    others: dict[str, Any] = {
        "smoker": rng.random(n) < 0.3,
        "age": rng.integers(40, 70, n),
        "sex": rng.integers(1, 3, n),
    }
    return columns | {"exposure": exposure} | {name: values.astype(float) for name, values in others.items()}, truth
