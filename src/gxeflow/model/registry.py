"""The analyses that are made of block regressions, by their names in the config."""

from gxeflow.model import monsterlm, ols
from gxeflow.model.analysis import Analysis

BLOCK_ANALYSES: dict[str, Analysis] = {"ols": ols, "monsterlm": monsterlm}
