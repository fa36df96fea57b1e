"""The plan: all that the Snakefile and the jobs need to know of a study, small enough to read at once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gxeflow.planning.keys import key_of
from gxeflow.planning.paths import Paths


@dataclass(frozen=True)
class Source:
    """A genotype file. `hard_calls` is None where only reading all of it would tell."""

    files: list[str]
    n_samples: int
    n_variants: int
    chromosomes: dict[str, int] | None
    hard_calls: bool | None

    @property
    def path(self) -> Path:
        return Path(self.files[0])


@dataclass(frozen=True)
class Model:
    """One design on one sample set. It has one A in each block, whatever the traits."""

    analysis: str
    name: str
    sample_set: str
    exposure: str
    n_samples: int
    columns_per_variant: int
    fixed_columns: int
    sorts_values: bool

    def n_columns(self, n_variants: int) -> int:
        return self.fixed_columns + self.columns_per_variant * n_variants


@dataclass(frozen=True)
class Batch:
    """Traits that are prepared and solved together, in each of `models`."""

    analysis: str
    exposure: str
    traits: list[str]
    sample_set: str
    n_samples: int
    models: list[str]


@dataclass(frozen=True)
class Pair:
    """A trait with an exposure: the samples left after each step, and why it is refused, if it is."""

    trait: str
    exposure: str
    remaining: dict[str, int]
    notes: list[str]
    refusal: str | None


@dataclass(frozen=True)
class Hardware:
    """What solves are sized for. `card_bytes` is 0 if they run on the CPU."""

    card_bytes: int
    most_gpus: int

    @cached_property
    def key(self) -> str:
        return key_of(self.card_bytes, self.most_gpus)


@dataclass(frozen=True)
class Plan:
    """Sources, models and batches stand under their keys."""

    key: str
    config: dict[str, Any]
    hardware: Hardware
    n_samples: int
    sources: dict[str, Source]
    models: dict[str, Model]
    batches: dict[str, Batch]
    pairs: list[Pair]
    notes: list[str]

    @cached_property
    def paths(self) -> Paths:
        return Paths(Path(self.config["output"]))

    @cached_property
    def cut(self) -> str:
        """The key of the blocks."""
        return key_of(list(self.sources), self.config["qc"], self.config["block_size"])

    @cached_property
    def summary(self) -> str:
        """The key of the results."""
        pairs = [vars(pair) for pair in self.pairs]
        return key_of(self.cut, list(self.batches), self.config["analyses"], pairs, self.notes)

    def options(self, analysis: str) -> dict[str, Any]:
        return self.config.get(analysis, {})


@dataclass(frozen=True)
class Block:
    """`value_bytes` is 0 for hard calls."""

    chromosome: str | None
    n_variants: int
    stores: list[str]
    value_bytes: int


@dataclass(frozen=True)
class BlockList:
    """The blocks that QC leaves, in genome order, under their keys."""

    blocks: dict[str, Block]
    notes: list[str]
