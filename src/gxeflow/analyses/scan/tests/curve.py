"""The interaction with a U in a continuous exposure, which one slope misses. `curve_weights.py` has the method."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.column import Column, Shown, VariantTest
from gxeflow.analyses.statistics import is_binary

if TYPE_CHECKING:
    from gxeflow.analyses.scan.curve_weights import CurveWeights
    from gxeflow.analyses.scan.family import TraitModel
    from gxeflow.analyses.scan.null_model import NullDesign
    from gxeflow.analyses.scan.run import Run
    from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix

COLUMNS = (
    Column(
        "p_curve", "log_p_curve", "p", by="term", in_leads="p_curve", shown=Shown("curve", regions=10), pooling="fisher"
    ),
)


def objection(model: "TraitModel", design: "NullDesign") -> str | None:
    if model.design.visits:
        return "it is for a trait with one value a sample"
    return (
        "it is for an exposure with more than two values that are numbers"
        if all(map(is_binary, design.terms.T))
        else None
    )


def add_weights(trait: "TraitWeights", matrix: "WeightMatrix") -> list["CurveWeights | None"]:
    from gxeflow.analyses.scan.curve_weights import CurveWeights

    terms = enumerate(trait.model.design.terms.T, 1)
    return [None if is_binary(values) else CurveWeights(trait, matrix, term) for term, values in terms]


def estimate(run: "Run", weights: Sequence[list[Any]]) -> list[dict[str, Any]]:
    import torch

    untested = run.shift.new_full((len(weights), len(run.shift)), torch.nan)
    by_term = [own[0].log_p(own, run) if own[0] else untested for own in zip(*weights, strict=True)]
    return run.by_trait(log_p_curve=torch.stack(by_term, 2))


TEST = VariantTest(COLUMNS, lambda n_terms, n_null_columns: 9 * n_terms, add_weights, estimate, "curve", objection)
