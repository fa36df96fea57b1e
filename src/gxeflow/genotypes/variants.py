"""Names, positions and alleles of variants."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.files.opening import file_stem

HUMAN = 22  # autosomes
_SPELLINGS = {"M": "MT", "0X": "X", "0Y": "Y"}  # 0X is BGEN 1.1's
_NUMBERED = ("X", "Y", "XY", "MT")  # PLINK gives these the numbers after the last autosome
AFTER_AUTOSOMES = ("PAR1", "XY", "X", "PAR2", "Y", "MT")  # XY is before X, so that its rows can be put among those
PSEUDOAUTOSOMAL = ("PAR1", "PAR2", "XY")
PARTLY_HAPLOID = ("X", "Y", "MT")
LONGEST_FIXED_WIDTH = 64
UNKNOWN_ALLELE = "0"  # as in a .bim


@dataclass(frozen=True)
class Variants:
    """The labels of some variants. One entry a variant in each array. Values count copies of `counted_allele`.

    The reference is `other_allele`, as far as is known, unless there is a `reference_allele`. Only formats
    that have a FILTER have `failed_filter`.
    """

    ids: NDArray[Any]
    chromosome: NDArray[Any] | None = None
    position: NDArray[np.int64] | None = None
    counted_allele: NDArray[Any] | None = None
    other_allele: NDArray[Any] | None = None
    reference_allele: NDArray[Any] | None = None
    failed_filter: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def chromosomes(self) -> set[str]:
        names = np.empty(0, str) if self.chromosome is None else self.chromosome
        return {*names[:1].tolist(), *names[1:][names[1:] != names[:-1]].tolist()}

    @property
    def is_withdrawn(self) -> NDArray[np.bool_]:
        """Which variants have a negative position, PLINK's mark of one to leave out."""
        return np.zeros(len(self), dtype=bool) if self.position is None else self.position < 0

    def filtered_out(self, setting: str) -> NDArray[np.bool_]:
        """Flag the variants that a `setting` of `qc.filter` leaves out."""
        return np.zeros(len(self), dtype=bool) if self.failed_filter is None or setting == "all" else self.failed_filter

    def with_letters(self, autosomes: int) -> "Variants":
        renamed = letters_for(self.chromosomes, autosomes)
        if self.chromosome is None or not renamed:
            return self
        names = np.select([self.chromosome == name for name in renamed], list(renamed.values()), self.chromosome)
        return replace(self, chromosome=names)

    def take(self, places: slice | NDArray[Any]) -> "Variants":
        return Variants(**{name: column[places] for name, column in vars(self).items() if column is not None})

    @classmethod
    def concatenate(cls, parts: Sequence["Variants"]) -> "Variants":
        """Join the parts' variants, keeping the columns that all the parts have."""
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        return cls(**{name: np.concatenate(own) for name, own in columns.items() if all(x is not None for x in own)})


def text_array(texts: Sequence[str]) -> NDArray[Any]:
    """A string array; of objects where one long indel would widen a million elements."""
    short = max(map(len, texts), default=0) <= LONGEST_FIXED_WIDTH
    return np.array(texts, dtype=str if short else object)


def generated_ids(path: Path, count: int) -> NDArray[Any]:
    """Make the IDs `STEM_1`, `STEM_2`, …, whose stem keeps the variants of several unnamed files apart."""
    stem = file_stem(path)
    return text_array([f"{stem}_{number}" for number in range(1, count + 1)])


def normalise_chromosome(name: str) -> str:
    """A chromosome's usual name.

    `chr1`, `01` and `1.0` are `1`, `chrx` is `X`, and `M` is `MT`. What `23` is depends on the species.
    """
    bare = re.sub(r"(?i)^chr(?=.)", "", name.strip())
    if (whole := bare.removesuffix(".0")).isdecimal():
        bare = whole.lstrip("0") or "0"
    known = _SPELLINGS.get(bare.upper(), bare.upper())
    return known if known in AFTER_AUTOSOMES else bare


def with_letter(name: str, autosomes: int) -> str:
    """The letter that a chromosome's number stands for, or else its name. With 22 autosomes, `23` is `X`."""
    return {str(number): letter for number, letter in enumerate(_NUMBERED, autosomes + 1)}.get(name, name)


def sequence_of(name: str) -> str:
    """The chromosome on which a chromosome's positions are counted. That of the pseudoautosomal regions is X."""
    return "X" if name in PSEUDOAUTOSOMAL else name


def letters_for(names: Iterable[str], autosomes: int) -> dict[str, str]:
    """Map each name that is a number for X, Y, XY or MT to that letter."""
    return {name: letter for name in names if (letter := with_letter(name, autosomes)) != name}


def evident_autosomes(names: Iterable[str]) -> int | None:
    """The highest number among the chromosomes' names, if no human chromosome has it."""
    highest = max((int(name) for name in names if name.isdecimal() and len(name) < 10), default=0)
    return highest if highest > HUMAN + len(_NUMBERED) else None


def normalise_chromosomes(names: Sequence[str]) -> NDArray[Any]:
    normal = {name: normalise_chromosome(name) for name in set(names)}
    return text_array([normal[name] for name in names])


def chromosome_order(name: str) -> tuple[int, int, str]:
    """Sort key: autosomes by number, those in `AFTER_AUTOSOMES`, then contigs and the unplaced `0` by name."""
    name = normalise_chromosome(name)
    if name.isdecimal() and name != "0":
        return 0, int(name), ""
    if name in AFTER_AUTOSOMES:
        return 1, AFTER_AUTOSOMES.index(name), ""
    return 2, 0, name


def count_by_chromosome(counts_as_written: Mapping[str, int], autosomes: int | None = None) -> dict[str, int]:
    """Count the variants of each normalised chromosome, in genome order.

    Numbers become letters only with `autosomes`.
    """
    counts: Counter[str] = Counter()
    for name, count in counts_as_written.items():
        normal = normalise_chromosome(name)
        counts[with_letter(normal, autosomes) if autosomes else normal] += count
    return {name: counts[name] for name in sorted(counts, key=chromosome_order)}
