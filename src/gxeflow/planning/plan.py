"""The plan: all that the Snakefile and the jobs need to know of a study, small enough to read at once."""

from dataclasses import dataclass, field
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
    targets_per_trait: int

    def n_columns(self, n_variants: int) -> int:
        return self.fixed_columns + self.columns_per_variant * n_variants


@dataclass(frozen=True)
class Batch:
    """Traits that are prepared and solved together, in each of `models`.

    `n_observed` counts each trait's samples, which are fewer than the sample set's if it is weighted.
    `group` is `EVERYONE`, or an ancestry cluster.
    """

    analysis: str
    exposure: str
    traits: list[str]
    sample_set: str
    n_samples: int
    models: list[str]
    n_observed: list[int]
    group: str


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

    A study with `ancestry` has two plans. The first has stand-ins for the components and clusters, and serves
    until they are known. The second names it as its `parent`, and keeps the key of its results.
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
    parent: str | None = None
    parent_summary: str | None = None

    @cached_property
    def paths(self) -> Paths:
        return Paths(Path(self.config["output"]))

    @cached_property
    def cut(self) -> str:
        """The key of the blocks."""
        settings = [self.config[name] for name in ("qc", "block_size", "block_borders")]
        return key_of(list(self.sources), settings, self.variants_key, self.qc_set)

    @cached_property
    def ancestry(self) -> str | None:
        """The key of the components and clusters, if there are any."""
        options = self.config["ancestry"]
        used = [options[name] for name in ("components", "clusters", "variants", "seed")]
        return key_of(self.cut, used) if options["components"] else None

    @property
    def awaits_ancestry(self) -> bool:
        return self.ancestry is not None and self.parent is None

    @property
    def components(self) -> list[str]:
        """Their names as covariates, which leave PC1 to the user's own table."""
        return [f"PC{number} (ancestry)" for number in range(1, self.config["ancestry"]["components"] + 1)]

    @property
    def covariates(self) -> list[str]:
        return [*self.config["covariates"], *self.components]

    @cached_property
    def summary(self) -> str:
        """The key of the results."""
        pairs = [vars(pair) for pair in self.pairs]
        settings = self.config["analyses"], self.ancestry and self.config["ancestry"]
        return self.parent_summary or key_of(
            self.cut, list(self.batches), list(self.tables), settings, pairs, self.notes
        )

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
    """The blocks that QC leaves, in genome order, under their keys.

    `scan_blocks` also have the variants that LD pruning removes. `border_warning` tells of LD between blocks.
    """

    blocks: dict[str, Block]
    scan_blocks: dict[str, Block]
    notes: list[str]
    border_warning: str | None
    warnings: list[str] = field(default_factory=list)
