"""What to simulate. This module is light, as the command's help lists the scenarios."""

from dataclasses import dataclass
from typing import Literal

from gxeflow.errors import InputError


@dataclass(frozen=True)
class Scenario:
    """The kind of cohort to simulate. With `interaction`, every second trait has G×E, beginning with the first.

    `unobserved` is the share of each trait that is missing, and `fewest_variants` a multiple of the samples.
    `enrichment` is how much more of G×E's variance a variant has in the annotation `enriched` than one outside it.
    `proxy` is the correlation of a second exposure, which does nothing, with the first. `related` is the share of the
    samples in pairs of parent and child, and `hit` that of G×E which one variant has. With `skewed_trait`, the second
    trait is the exponential of one that the exposure raises, and so only seems to have G×E. What is `planted`
    is added to the first trait, and the config asks for the test that finds it. `has_examples` adds what the manual's
    examples name.
    """

    interaction: bool = True
    exposure: Literal["normal", "skewed", "rare"] = "normal"
    uneven_noise: bool = False
    populations: int = 1
    unobserved: float = 0
    fewest_variants: float = 0
    enrichment: float = 1
    proxy: float = 0
    related: float = 0
    hit: float = 0
    skewed_trait: bool = False
    planted: str | None = None
    has_examples: bool = False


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
    "annotation": Scenario(enrichment=16),
    "proxy": Scenario(proxy=0.6),
    "manual": Scenario(hit=0.2, has_examples=True),
    "demo": Scenario(fewest_variants=0.5, enrichment=50, related=0.3, hit=0.2, skewed_trait=True),
}
SCENARIOS |= {
    name: Scenario(interaction=False, planted=name)
    for name in ("scores", "sets", "variance", "curve", "3df", "two_step")
}


@dataclass(frozen=True)
class Settings:
    """The size and seed of a simulated cohort.

    `missing` is the share of missing calls, and `redundant` that of variants which copy their neighbour.
    """

    samples: int
    variants: int
    traits: int
    chromosomes: int = 2
    seed: int = 1
    missing: float = 0.002
    redundant: float = 0
    scenario: str = "normal"

    def __post_init__(self) -> None:
        for name, least in {"samples": 20, "variants": 1, "traits": 1, "chromosomes": 1, "seed": 0}.items():
            if getattr(self, name) < least:
                raise InputError(f"must be at least {least}, not {getattr(self, name)}", place=f"--{name}")
        if self.chromosomes > 22:
            raise InputError(f"must be at most 22, not {self.chromosomes}", place="--chromosomes")
        if not 0 <= self.missing <= 0.5:
            raise InputError(f"must be from 0 to 0.5, not {self.missing}", place="--missing")
