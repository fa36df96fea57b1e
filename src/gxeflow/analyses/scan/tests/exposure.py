"""Each variant's effect on the exposure, given the covariates, and the columns that `trends.py` adds to it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.column import Column, VariantTest

if TYPE_CHECKING:
    from gxeflow.analyses.scan.exposure_weights import ExposureWeights
    from gxeflow.analyses.scan.weights import Run, TraitWeights, WeightMatrix

COLUMNS = (
    Column("p_exposure", "log_p_exposure", "p", by="term", in_leads="p_exposure", pooling="model"),
    Column("p_excess", "log_p_excess", "p", by="term", in_leads="p_excess", pooling="model"),
    Column("beta_exposure", by="term", narrow=0, pooling="effect"),
    Column("se_exposure", by="term", narrow=0, pooling="effect"),
)


def count_weights(n_terms: int, n_null_columns: int) -> int:
    return (n_terms + 1) * (n_null_columns // (n_terms + 1) + 2)


def add_weights(trait: "TraitWeights", matrix: "WeightMatrix") -> "ExposureWeights":
    from gxeflow.analyses.scan.exposure_weights import ExposureWeights

    return matrix.shared(trait.model.design, lambda: ExposureWeights(trait, matrix))


def estimate(run: "Run", weights: Sequence["ExposureWeights"]) -> list[dict[str, Any]]:
    return run.by_trait(**weights[0].effects(weights, run))


TEST = VariantTest(COLUMNS, count_weights, add_weights, estimate)
