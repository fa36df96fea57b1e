"""The marginal, interaction and joint tests, whose columns begin every scan's file as GWAS-SSF prescribes.

`equations.py` has their arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.column import Column, Layout, Shown, VariantTest

if TYPE_CHECKING:
    from gxeflow.analyses.scan.equations import ScoreWeights
    from gxeflow.analyses.scan.run import Run
    from gxeflow.analyses.scan.weights import TraitWeights, WeightMatrix

PLACE = "chromosome\tbase_pair_location\teffect_allele\tother_allele"
INTERACTION = Shown("interaction", regions=40)


def _has_contrasts(layout: Layout) -> bool:
    return len(layout.contrasts) > 1


def _is_adjusted(layout: Layout) -> bool:
    return layout.own_term is not None


_pooled = partial(Column, pooling="model")
_estimate = partial(_pooled, digits="digits")
_of_model = partial(Column, digits="digits", when=lambda layout: layout.has_sandwich)
_unwritten = partial(Column, when=lambda layout: False)
COLUMNS = (
    _pooled(PLACE, "places", "label"),
    _estimate("beta", by="term", in_leads="beta_interaction"),
    _estimate("standard_error", "se", by="term", in_leads="se_interaction"),
    _pooled("effect_allele_frequency", "frequency", narrow=0, in_leads="effect_allele_frequency"),
    _estimate("p_value", "log_p", "p", by="term", in_leads="p_interaction", shown=INTERACTION),
    _pooled("rsid\tvariant_id\tid", "names", "label"),
    _pooled("n"),
    _estimate("neg_log_10_p_value", "log_p", "height", by="term"),
    _estimate("beta_g", narrow=1, in_leads="beta_g"),
    _estimate("se_g", narrow=1, in_leads="se_g"),
    _estimate("cov_g_gxe", by="term", narrow=2, in_leads="cov_g_gxe"),
    _estimate("p_joint", "log_p_joint", "p", in_leads="p_joint", shown=Shown("joint", regions=10)),
    _estimate("beta_marginal", in_leads="beta_marginal"),
    _estimate("se_marginal", in_leads="se_marginal"),
    _estimate("p_marginal", "log_p_marginal", "p", in_leads="p_marginal", shown=Shown("marginal", has_leads=False)),
    Column(
        "p_all_contrasts",
        "log_p_all",
        "p",
        when=_has_contrasts,
        digits="digits",
        in_leads="p_interaction",
        shown=INTERACTION._replace(contrast="all"),
    ),
    _pooled("refitted", kind="flag"),
    Column("n_cases", pooling="sum"),
    Column("info", pooling="mean"),
    Column("p_all_exposures", "log_p_exposures", "p", when=_is_adjusted, digits="digits", shown=Shown("all exposures")),
    _of_model("model_se_marginal", narrow=1),
    _of_model("model_se_g", narrow=1),
    _of_model("model_standard_error", "model_se", by="term", narrow=1),
    _of_model("model_cov_g_gxe", "model_cov", by="term", narrow=2),
    # Only the file of withheld variants has these.
    _unwritten("id", "ids", "label"),
    _unwritten("note", "withheld", "reason"),
)


# With no exposure, the file is that of an ordinary scan, whose effect is the marginal one.
_NAMED = {column.name: column for column in COLUMNS}
WITHOUT_EXPOSURE = (
    _NAMED[PLACE],
    replace(_NAMED["beta_marginal"], name="beta"),
    replace(_NAMED["se_marginal"], name="standard_error"),
    _NAMED["effect_allele_frequency"],
    replace(_NAMED["p_marginal"], name="p_value"),
    *(_NAMED[name] for name in ("rsid\tvariant_id\tid", "n")),
    _estimate("neg_log_10_p_value", "log_p_marginal", "height"),
    _NAMED["info"],
)


def count_weights(n_terms: int, n_null_columns: int) -> int:
    return 2 * (n_terms + 1) * (n_null_columns + 1) + (n_terms + 1) * (n_terms + 2)


def add_weights(trait: "TraitWeights", matrix: "WeightMatrix") -> "ScoreWeights":
    from gxeflow.analyses.scan.equations import ScoreWeights

    return ScoreWeights(trait, matrix)


def estimate(run: "Run", weights: Sequence["ScoreWeights"]) -> list[dict[str, Any]]:
    from gxeflow.analyses.scan.equations import test_and_refine

    return [vars(results) for results in test_and_refine(run, weights)]


TEST = VariantTest(COLUMNS, count_weights, add_weights, estimate)
