"""The analyses that are made of block regressions, by their names in the config."""

from gxeflow.model import monsterlm, ols, robust
from gxeflow.model.analysis import Analysis

BLOCK_ANALYSES: dict[str, Analysis] = {"ols": ols, "monsterlm": monsterlm, "robust": robust}
# Those whose blocks add up to a variance. The report leads with the first that a study has.
VARIANCE_ANALYSES = ("robust", "monsterlm")
