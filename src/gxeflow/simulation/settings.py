"""What to simulate."""

from dataclasses import dataclass

from gxeflow.errors import InputError


@dataclass(frozen=True)
class Settings:
    """`missing` is the share of missing calls, and `redundant` that of variants which copy their neighbour."""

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
