"""Each variant's effect on the exposure, given the covariates, and the columns that `trends.py` adds to it."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.column import Column, VariantTest

if TYPE_CHECKING:
    from gxeflow.analyses.scan.exposure_weights import ExposureWeights
    from gxeflow.analyses.scan.run import Run
    from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix

_by_term = partial(Column, by="term", digits="exposure_digits")
COLUMNS = (
    _by_term("p_exposure", "log_p_exposure", "p", in_leads="p_exposure", pooling="model"),
    _by_term("p_excess", "log_p_excess", "p", in_leads="p_excess", pooling="model", digits="digits"),
    _by_term("beta_exposure", narrow=0, pooling="effect"),
    _by_term("se_exposure", narrow=0, pooling="effect"),
)


def count_weights(n_terms: int, n_null_columns: int) -> int:
    return (n_terms + 1) * (n_null_columns // (n_terms + 1) + 2)


def add_weights(trait: "TraitWeights", matrix: "WeightMatrix") -> "ExposureWeights | None":
    """There is nothing to test where every sample has the same mean exposure over its visits."""
    from gxeflow.analyses.scan.exposure_weights import ExposureWeights

    if not (trait.model.design.centres and trait.model.design.by_sample.terms.any(0).all()):
        return None
    weights = matrix.shared(trait.model.design, lambda: ExposureWeights(trait, matrix))
    trait.products += weights.products
    return weights


def estimate(run: "Run", weights: Sequence["ExposureWeights"]) -> list[dict[str, Any]]:
    return run.by_trait(**weights[0].effects(weights, run) if weights[0] else {})


TEST = VariantTest(COLUMNS, count_weights, add_weights, estimate)
