"""The situations that a cohort can be simulated in. This module is light, as the command's help lists them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Scenario:
    """With `interaction`, every second trait has G×E, beginning with the first.

    `unobserved` is the share of each trait that is missing, and `fewest_variants` a multiple of the samples.
    """

    interaction: bool = True
    exposure: Literal["normal", "skewed", "rare"] = "normal"
    uneven_noise: bool = False
    populations: int = 1
    unobserved: float = 0
    fewest_variants: float = 0


SCENARIOS = {
    "normal": Scenario(),
    "null": Scenario(interaction=False),
    "skewed": Scenario(exposure="skewed"),
    "rare": Scenario(exposure="rare"),
    "noise": Scenario(interaction=False, uneven_noise=True),
    "rare-noise": Scenario(interaction=False, exposure="rare", uneven_noise=True),
    "ancestry": Scenario(interaction=False, populations=3),
    "wide": Scenario(fewest_variants=1.5),
    "missing": Scenario(unobserved=0.3),
}
