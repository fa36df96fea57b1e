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
class Scan:
    """The per-variant tests of one trait and exposure. `stem` begins the names of its files."""

    trait: str
    exposure: str
    sample_set: str
    n_samples: int
    n_weights: int
    group: str
    stem: str


@dataclass(frozen=True)
class Pair:
    """A trait with an exposure: the samples left after each step, and why it is refused, if it is.

    A refusal holds for the analyses in `refused`.
    """

    trait: str
    exposure: str
    remaining: dict[str, int]
    notes: list[str]
    refusal: str | None
    refused: list[str]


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
    """Sources, models, batches and scans stand under their keys.

    `variants_key` and `listed_chromosomes` describe the `variants` file. `qc_set` is the sample set that the
    keep and drop lists leave, if they remove anyone.
    """

    key: str
    config: dict[str, Any]
    hardware: Hardware
    n_samples: int
    sources: dict[str, Source]
    models: dict[str, Model]
    batches: dict[str, Batch]
    scans: dict[str, Scan]
    pairs: list[Pair]
    notes: list[str]
    variants_key: str | None
    listed_chromosomes: dict[str, int]
    qc_set: str | None

    @cached_property
    def paths(self) -> Paths:
        return Paths(Path(self.config["output"]))

    @cached_property
    def cut(self) -> str:
        """The key of the blocks."""
        return key_of(list(self.sources), self.config["qc"], self.config["block_size"], self.variants_key, self.qc_set)

    @cached_property
    def summary(self) -> str:
        """The key of the results."""
        pairs = [vars(pair) for pair in self.pairs]
        return key_of(self.cut, list(self.batches), list(self.tables), self.config["analyses"], pairs, self.notes)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The scans that are made in one pass over the genotypes."""
        groups: dict[str, list[str]] = {}
        for key, scan in self.scans.items():
            groups.setdefault(scan.group, []).append(key)
        return groups

    @cached_property
    def tables(self) -> dict[str, str]:
        """Each scan, under the key of its files."""
        return {key_of(key, scan.stem, self.cut, self.config["scan"]): key for key, scan in self.scans.items()}

    def options(self, analysis: str) -> dict[str, Any]:
        return self.config.get(analysis, {})


@dataclass(frozen=True)
class Block:
    """`value_bytes` is 0 for hard calls. `allele_counts` is false for standardised or other real values."""

    chromosome: str | None
    n_variants: int
    stores: list[str]
    value_bytes: int
    allele_counts: bool = True


@dataclass(frozen=True)
class BlockList:
    """The blocks that QC leaves, in genome order, under their keys."""

    blocks: dict[str, Block]
    notes: list[str]
