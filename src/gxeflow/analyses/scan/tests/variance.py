"""Whether a variant changes a trait's spread, which needs no exposure. `variance_weights.py` has the method."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.column import Column, Shown, VariantTest

if TYPE_CHECKING:
    from gxeflow.analyses.scan.family import TraitModel
    from gxeflow.analyses.scan.null_model import NullDesign
    from gxeflow.analyses.scan.run import Run
    from gxeflow.analyses.scan.variance_weights import VarianceWeights
    from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix

COLUMNS = (
    Column(
        "p_variance",
        "log_p_variance",
        "p",
        in_leads="p_variance",
        shown=Shown("variance", regions=10),
        pooling="fisher",
    ),
)


def objection(model: "TraitModel", design: "NullDesign") -> str | None:
    return (
        None if model.family.declared_as == "quantitative" else "it is for a quantitative trait with one value a sample"
    )


def add_weights(trait: "TraitWeights", matrix: "WeightMatrix") -> "VarianceWeights":
    from gxeflow.analyses.scan.variance_weights import VarianceWeights

    return VarianceWeights(trait, matrix)


def estimate(run: "Run", weights: Sequence["VarianceWeights"]) -> list[dict[str, Any]]:
    return run.by_trait(log_p_variance=weights[0].log_p(weights, run))


TEST = VariantTest(COLUMNS, lambda n_terms, n_null_columns: 15, add_weights, estimate, "variance", objection)
