"""A scan's results as files in the GWAS Catalog's summary statistics format (GWAS-SSF), and as a frame's columns."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.column import FEWEST_DIGITS, REASONS, Column, Withheld
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.tests import COLUMNS
from gxeflow.analyses.scan.tests.interaction import PLACE
from gxeflow.arrays import Flags, Integers
from gxeflow.files.atomic import atomic_path
from gxeflow.files.compressed import Compressed, open_compressed
from gxeflow.files.formatting import DIGITS, MISSING, Field, Numbers, Texts, format_lines
from gxeflow.genotypes.blocks import Labels
from gxeflow.genotypes.variants import HUMAN

LABEL_COLUMNS = {
    "id": "id",
    "chromosome": "chromosome",
    "position": "base_pair_location",
    "counted_allele": "effect_allele",
    "other_allele": "other_allele",
}
# Programs rely on the order of these, which is not that of the main file.
_MARGINAL, _FREQUENCY = ("beta_marginal", "se_marginal", "p_marginal"), ("effect_allele_frequency", "n")
WITHHELD_COLUMNS = [
    COLUMNS[name] for name in ("id", "note", *_MARGINAL, PLACE, *_FREQUENCY, "refitted", "n_cases", "info")
]
_FIRST_IN_A_FRAME = (
    *(*_FREQUENCY, "beta", "standard_error", "p_value", "neg_log_10_p_value", "beta_g", "se_g", "cov_g_gxe"),
    *("p_joint", "p_all_contrasts", *_MARGINAL, "note"),
)
POSITION_BITS = 54
CHROMOSOME_NUMBERS = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "MT": "25"}
_RSID, _VARIANT_ID, _NEEDS_QUOTES = re.compile(r"rs[0-9]+"), re.compile(r"\w+", re.ASCII), re.compile('[\t\r\n"]')
_ROW = re.compile(rb'(?:[^"\n]++|"[^"]*+")*+\n')  # a quoted field may hold a line's end


def published_chromosome(name: str, autosomes: int) -> str:
    """Give X, Y and MT the standard's numbers, unless the species has autosomes of those numbers."""
    return CHROMOSOME_NUMBERS.get(name, name) if autosomes <= HUMAN else name


@dataclass(frozen=True)
class VariantTexts:
    """The fields that describe a run of variants.

    `order` rises with the chromosome and then the position, and is 0 for a variant that GWAS-SSF does not allow.
    """

    ids: Texts
    places: Texts
    names: Texts
    order: Integers

    def take(self, chosen: Flags) -> "VariantTexts":
        return VariantTexts(
            self.ids.take(chosen), self.places.take(chosen), self.names.take(chosen), self.order[chosen]
        )

    @classmethod
    def of(cls, labels: Labels, autosomes: int = HUMAN) -> "VariantTexts":
        ids = labels["id"].tolist()
        chromosome, position, effect, other = (
            [as_field(str(value)) for value in labels[name].tolist()] if name in labels else [MISSING] * len(ids)
            for name in ("chromosome", "position", "counted_allele", "other_allele")
        )
        spelt = {name: published_chromosome(name, autosomes) for name in set(chromosome)}
        chromosome = list(map(spelt.__getitem__, chromosome))
        effect, other = (
            [MISSING if allele in ("0", ".") else allele for allele in column] for column in (effect, other)
        )
        ids, places = (
            list(map(as_field, ids)),
            list(map("\t".join, zip(chromosome, position, effect, other, strict=True))),
        )
        first, second = other, effect
        if "reference_allele" in labels:
            is_reference = np.strings.upper(effect) == labels["reference_allele"]
            first, second = (np.where(is_reference, *pair).tolist() for pair in ((effect, other), (other, effect)))
        standard = map("_".join, zip(chromosome, position, first, second, strict=True))
        names = [
            f"{own if _RSID.fullmatch(own) else MISSING}\t{name if _VARIANT_ID.fullmatch(name) else MISSING}\t{own}"
            for own, name in zip(ids, standard, strict=True)
        ]
        number_of = {str(number): number for number in range(1, 26 if autosomes <= HUMAN else HUMAN + 1)}
        numbers, at = np.array([number_of.get(name, 0) for name in chromosome], np.int64), labels.get("position", 0)
        are_bases = np.array([not (one + two).strip("ACGTacgt") for one, two in zip(effect, other, strict=True)], bool)
        order = np.where((numbers > 0) & (at > 0) & are_bases, (numbers << POSITION_BITS) + at, 0)
        return cls(Texts.of(ids), Texts.of(places), Texts.of(names), order)


@dataclass
class Conformity:
    """Notes whether a file's rows, as they are written, are what GWAS-SSF allows."""

    n_invalid: int = 0
    is_sorted: bool = True
    n_rows: int = 0
    chromosomes: set[int] = field(default_factory=set)
    _last: int = 0

    def add(self, order: Integers) -> None:
        valid = np.r_[self._last, order[order > 0]]
        self.n_invalid += len(order) + 1 - len(valid)
        self.n_rows += len(order)
        self.chromosomes.update(np.flatnonzero(np.bincount(valid[1:] >> POSITION_BITS)).tolist())
        self.is_sorted, self._last = self.is_sorted and bool((np.diff(valid) >= 0).all()), int(valid[-1])

    def warnings(self) -> list[str]:
        if self.n_invalid:
            return [
                "the scan's files are not valid GWAS-SSF, as some variants lack a position, alleles of A, C, G and "
                "T, or a human chromosome; `variants` can give them, and `qc.drop` leaves variants out"
            ]
        unsorted = (
            "the scan's files are not valid GWAS-SSF, as the variants are not in order of chromosome and position"
        )
        return [] if self.is_sorted else [unsorted]


class InOrder:
    """Writes a file's rows, with those that were `held` back put among the later ones by their `order`."""

    def __init__(self, file: Compressed) -> None:
        self.conformity, self._file = Conformity(), file
        self._held, self._order = list[bytes](), np.empty(0, np.int64)

    def hold(self, rows: NDArray[np.uint8], order: Integers) -> None:
        self._held, self._order = self._held + _split(rows), np.r_[self._order, order]

    def write(self, rows: NDArray[np.uint8], order: Integers) -> None:
        if (is_due := self._order <= order.max(initial=-1)).any():
            every, order = [*compress(self._held, is_due), *_split(rows)], np.r_[self._order[is_due], order]
            self._held, self._order = list(compress(self._held, ~is_due)), self._order[~is_due]
            places = np.argsort(order, kind="stable")
            rows, order = np.frombuffer(b"".join(every[at] for at in places.tolist()), np.uint8), order[places]
        self._file.write(rows.data)
        self.conformity.add(order)

    def finish(self) -> None:
        places = np.argsort(self._order, kind="stable")
        self._file.write(b"".join(self._held[at] for at in places.tolist()))
        self.conformity.add(self._order[places])


def _split(rows: NDArray[np.uint8]) -> list[bytes]:
    return _ROW.findall(rows.tobytes())


def withheld_file_name(stem: str) -> str:
    return f"{stem}.withheld.tsv.gz"


def headers(columns: Iterable[Column]) -> list[str]:
    return [name for one in columns for name in (one.name.split("\t") if one.kind == "label" else [one.name])]


@contextmanager
def open_files(paths: Sequence[Path], columns: Sequence[Iterable[Column]]) -> Iterator[list[Compressed]]:
    """Yield compressed files that have their headers, and that appear only once all are whole."""
    with ExitStack() as stack:
        targets = [stack.enter_context(atomic_path(path)) for path in paths]
        files = [stack.enter_context(open_compressed(one)) for one in targets]
        for file, own in zip(files, columns, strict=True):
            file.write(("\t".join(map(as_field, headers(own))) + "\n").encode())
        yield files


def lines(
    columns: Iterable[Column], texts: VariantTexts, results: ScanResults, chosen: Flags, term: int = 0
) -> NDArray[np.uint8]:
    """Spell the rows of the chosen variants, for one term of the exposure."""

    def spelt(column: Column) -> Field:
        if column.kind == "label":
            return getattr(texts if hasattr(texts, column.array) else results, column.array)
        if not hasattr(results, column.array):
            return MISSING
        values = results.values(column, term)
        if column.kind == "reason":
            return _reasons(values, chosen)
        if not np.ndim(values):
            return str(values)
        digits = getattr(results, column.digits or "", DIGITS)
        if column.kind == "p":  # it moves further than its z does
            return Numbers(values, digits - ((digits > FEWEST_DIGITS) & (digits < DIGITS)) * 1, are_log_p=True)
        return Numbers(-values / math.log(10) if column.kind == "height" else values, digits)

    return format_lines(list(map(spelt, columns)), chosen)


def _reasons(withheld: NDArray[Any], chosen: Flags) -> Texts:
    reasons, sizes = [REASONS[Withheld(one)].encode() for one in withheld[chosen].tolist()], chosen.astype(np.int64)
    sizes[chosen] = list(map(len, reasons))
    return Texts(np.frombuffer(b"".join(reasons), np.uint8), np.r_[0, sizes.cumsum()])


def as_field(value: str) -> str:
    if _NEEDS_QUOTES.search(value):
        return '"' + value.replace('"', '""') + '"'
    return value or MISSING


def as_numbers(
    columns: Iterable[Column], labels: Labels, results: ScanResults, term: int, first: Iterable[str] = _FIRST_IN_A_FRAME
) -> dict[str, Any]:
    """Give the same columns as arrays, for every variant, tested or withheld."""

    def array(column: Column) -> Any:
        values = results.values(column, term)
        if column.kind == "reason":
            return list(map(REASONS.get, values.tolist()))
        if column.kind == "flag":
            return values.astype(bool)
        return np.exp(values) if column.kind == "p" else values / -math.log(10) if column.kind == "height" else values

    ordered = {name: COLUMNS[name] for name in first} | {column.name: column for column in columns}
    found = {column: labels[name] for name, column in LABEL_COLUMNS.items() if name in labels}
    return found | {name: array(column) for name, column in ordered.items() if column.kind != "label"}
