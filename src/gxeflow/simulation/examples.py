"""The further columns and files that the manual's examples name. They follow from the first and the last trait."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gxeflow.analyses.statistics import standardise
from gxeflow.arrays import Floats
from gxeflow.files.atomic import write_text
from gxeflow.files.tsv import write_tsv
from gxeflow.simulation.planting import Causal, write_score

FILES = VISITS, WEIGHTS, GENES = "visits.tsv", "weights.txt", "genes.bed"
YEARS_TO_VISITS = 0, 4, 9
GENE_LENGTH, N_GENES = 50_000, 20


def add_examples(
    traits: Sequence[Floats],
    others: Mapping[str, Floats],
    causal: Causal,
    folder: Path,
    ids: list[str],
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Write the files, and give the columns."""
    first, last, age, n = traits[0], traits[-1], others["age"], len(ids)
    noise, years = iter(rng.standard_normal((6, n))), rng.uniform(1, 12, n)
    to_event = rng.exponential(20 * np.exp(-0.5 * first))
    columns: dict[str, Any] = {"bmi": 27 + 4 * first, "ldl": 3.5 + 0.8 * last, "whr": 0.88 + 0.08 * others["exposure"]}
    columns |= {"PC1": next(noise), "PC2": next(noise), "years": years, "sleep": 6.5 + next(noise)}
    columns |= {"cad": 1.0 * (to_event < years), "cad_age": age + np.minimum(to_event, years)}
    columns |= {
        "pain": 1.0 * np.digitize(first + next(noise), [-1, 0, 1, 2]),
        "crp": np.exp(0.5 * (last + next(noise))),
    }
    columns |= {"admissions": 1.0 * rng.poisson(0.3 * years * np.exp(0.3 * last))}
    columns |= {"cad_score": standardise(causal.score + 2 * next(noise))}
    visits = (
        {
            "IID": name,
            "visit_age": start + later,
            "sbp": round(usual + 0.5 * later + rng.normal(0, 8)),
            "on_medication": int(rng.random() < 0.2),
        }
        for name, start, usual in zip(ids, age.tolist(), (130 + 12 * first).tolist(), strict=True)
        for later in YEARS_TO_VISITS
    )
    write_tsv(folder / VISITS, ["IID", "visit_age", "sbp", "on_medication"], visits)
    write_score(folder / WEIGHTS, causal)
    genes = (f"chr1\t{2 * at * GENE_LENGTH}\t{(2 * at + 1) * GENE_LENGTH}\tGENE{at + 1}\n" for at in range(N_GENES))
    write_text(folder / GENES, "".join(genes))
    return columns
