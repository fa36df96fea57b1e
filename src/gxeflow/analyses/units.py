"""The units of a pair's trait and exposure, which `meta` needs before it pools their scores or sets."""

from typing import Any

from gxeflow.analyses.scan.family import TraitModel

COLUMNS = (
    "analysis",
    "trait",
    "exposure",
    "n_samples",
    "trait_type",
    "trait_sd",
    "exposure_mean",
    "exposure_sd",
    "levels",
)
BETWEEN_LEVELS = " | "


def units_of(model: TraitModel) -> dict[str, Any]:
    """`trait_sd` is what the model leaves of a trait that has units, and `levels` begin with the reference."""
    design, described = model.design, model.family.describe(model.fit)
    kind = f"{model.family.declared_as}{' ranks' * (described.get('scale') == 'rank')}"
    found: dict[str, Any] = {"n_samples": int(model.members.sum()), "trait_type": kind}
    found |= {"trait_sd": float(model.fit.residual.std())} if model.fit.has_dispersion else {}
    if design.stratum_names:
        return found | {"levels": BETWEEN_LEVELS.join(design.stratum_names)}
    return found | {"exposure_mean": design.centres[0], "exposure_sd": float(design.terms.std())}
