"""Effects for the scores, the sets and the scan's further tests to find, with the files that those need."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gxeflow.analyses.statistics import standardise
from gxeflow.arrays import Floats
from gxeflow.files.atomic import atomic_path, write_text
from gxeflow.simulation import plink

FILES = {"scores": ["score.txt"], "sets": ["rare.bed", "rare.bim", "rare.fam", "sets.txt", "annotations.txt"]}
SHARE = 0.02  # of the trait's variance
GENES, VARIANTS_IN_A_GENE, FREQUENCIES = 40, 20, (2e-4, 5e-3)
ANNOTATIONS = "LoF", "missense", "synonymous"


class Causal(NamedTuple):
    """The variants that act on the first trait: one's name and counts, all their effects, and the sum of those."""

    name: str
    counts: Floats
    effects: dict[str, float]
    score: Floats


class Planted(NamedTuple):
    """The new trait and exposure, what the config gains, and the share of variance that is added under each name."""

    trait: Floats
    exposure: Floats
    config: dict[str, Any]
    truth: dict[str, float]


def plant(
    kind: str, trait: Floats, exposure: Floats, causal: Causal, folder: Path, ids: list[str], rng: np.random.Generator
) -> Planted:
    g, e = standardise(causal.counts), standardise(exposure)
    config: dict[str, Any] = {"analyses": ["scan"], "scan": {"tests": [kind]}}
    match kind:
        case "scores":
            write_score(path := folder / FILES[kind][0], causal)
            config, parts = {"analyses": [kind], kind: {"simulated": str(path)}}, {"score×E": (SHARE, causal.score * e)}
        case "sets":
            config, (burden, mixed) = _write_rare(folder, ids, rng)
            parts = {"GENE1×E": (SHARE, burden * e), "GENE2×E": (2 * SHARE, mixed * e)}
        case "variance":
            return Planted(trait * np.exp(0.15 * g), exposure, config, {f"{causal.name} spread": 0.15})
        case "curve":
            parts = {f"{causal.name}×E²": (SHARE, g * (e**2 - 1))}
        case _:  # each part is too weak to lead alone
            parts = {causal.name: (SHARE / 4, g), f"{causal.name}×E": (SHARE / 4, g * e)}
            exposure = exposure + np.sqrt(SHARE / 2) * g * (kind == "3df")
    added = sum(np.sqrt(share) * standardise(part) for share, part in parts.values())
    return Planted(trait + added, exposure, config, {name: share for name, (share, _) in parts.items()})


def write_score(path: Path, causal: Causal) -> None:
    lines = (f"{name}\tA\t{effect:.6g}\n" for name, effect in causal.effects.items())
    write_text(path, "rsID\teffect_allele\teffect_weight\n" + "".join(lines))


def _write_rare(folder: Path, ids: list[str], rng: np.random.Generator) -> tuple[dict[str, Any], list[Floats]]:
    """Write an exome in regenie's files. The first gene's damaging variants act one way, and the second's both ways."""
    bed, _, _, sets, annotations = (folder / name for name in FILES["sets"])
    names = [[f"rare{gene}_{at}" for at in range(VARIANTS_IN_A_GENE)] for gene in range(1, GENES + 1)]
    kinds, effects = np.arange(VARIANTS_IN_A_GENE) % len(ANNOTATIONS), list[Floats]()
    with atomic_path(bed) as partial, partial.open("wb") as file:
        file.write(plink.MAGIC)
        for gene in range(GENES):
            counts = rng.binomial(
                2, np.geomspace(*FREQUENCIES, VARIANTS_IN_A_GENE)[:, None], (VARIANTS_IN_A_GENE, len(ids))
            )
            file.writelines(plink.packed(row.astype(np.uint8)) for row in counts)
            effects += [(np.where(kinds, -1, 1) ** gene * (kinds < 2)) @ counts] if gene < 2 else []
    plink.write_lists(
        bed, ids, [(1, name, 100_000 * gene + at) for gene, own in enumerate(names, 1) for at, name in enumerate(own)]
    )
    write_text(sets, "".join(f"GENE{gene} 1 {100_000 * gene} {','.join(own)}\n" for gene, own in enumerate(names, 1)))
    lines = (
        f"{name} GENE{gene} {ANNOTATIONS[kind]}\n"
        for gene, own in enumerate(names, 1)
        for name, kind in zip(own, kinds, strict=True)
    )
    write_text(annotations, "".join(lines))
    masks = {"LoF": ["LoF"], "damaging": ["LoF", "missense"]}
    options = {"genotypes": str(bed), "file": str(sets), "annotation": str(annotations), "masks": masks}
    return {"analyses": ["sets"], "sets": options}, effects
