"""Choosing variants by their names and places, before any genotype is read."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.errors import InputError
from gxeflow.files.records import stored_as
from gxeflow.files.text.lines import decode, line_chunks
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import Variants, chromosome_order, sequence_of
from gxeflow.wording import FORMULA_STARTS, counted, is_formula

if TYPE_CHECKING:
    from gxeflow.genotypes.reader import Genotypes

MOST_FOR_AN_ID = 10


class IdList:
    """Held as hashes, since a set of ten million names takes a gigabyte."""

    def __init__(self, parts: Iterable[Iterable[str]]) -> None:
        self._hashes = np.sort(np.concatenate([_hashes([""]), *map(_hashes, parts)]))

    @classmethod
    def read(cls, path: Path) -> "IdList":
        """Every word of the file, as in PLINK, so that a header or further columns do no harm."""
        return cls(map(_words, map(decode, line_chunks(path))) if not path.exists() or path.stat().st_size else ())

    def names(self, variants: Variants) -> Flags:
        """The name of a site with several alternate alleles stands for all its variants."""
        ids = list(map(str, variants.ids.tolist()))
        if variants.counted_allele is None:
            return self._has(ids)
        pairs = zip(ids, variants.counted_allele.tolist(), strict=True)
        return self._has(ids) | self._has(name.removesuffix(f":{allele}") for name, allele in pairs)

    def _has(self, names: Iterable[str]) -> Flags:
        wanted = _hashes(names)
        return self._hashes.take(np.searchsorted(self._hashes, wanted), mode="clip") == wanted


def _hashes(names: Iterable[str]) -> Integers:
    return np.fromiter(map(hash, names), np.int64)


def _words(text: str) -> list[str]:
    """A comma, semicolon or apostrophe may part two cells, or belong to an ID."""
    text = text.replace('"', " ").replace("\ufeff", " ").replace("\u200b", " ")
    return text.split() + (re.sub("[,;|']", " ", text).split() if re.search("[,;|']", text) else [])


def filter_notes(count: int) -> list[str]:
    return [f"{counted(count, 'variant')} failed FILTER: left out, unless `qc.filter` is `all`"] if count else []


def refuse_formulas(variants: Variants, is_used: Flags, file: str, remedy: str) -> None:
    """Refuse a label that a spreadsheet would run if it stood in a result table."""
    labels = {"ID": variants.ids, "chromosome": variants.chromosome}
    for kind, column in (*labels.items(), ("allele", variants.counted_allele), ("allele", variants.other_allele)):
        if column is None:
            continue
        doubtful = np.flatnonzero(is_used & np.isin(column.astype("U1"), (*FORMULA_STARTS, " ", "\t")))
        for row in (row for row in doubtful.tolist() if is_formula(str(column[row]))):
            cause = f"a spreadsheet would run the {kind} {str(column[row])[:40]!r} as a formula; change it, or {remedy}"
            raise InputError(cause, file=file, place=f"variant {str(variants.ids[row])[:40]}")


class Selection:
    """By `qc.regions`, `keep`, `drop` and `filter`. It remembers what it has met, to say what it left out."""

    def __init__(self, qc: Mapping[str, Any], autosomes: int) -> None:
        self._qc, self._regions = qc, Regions.parse(qc["regions"], autosomes) if qc["regions"] else None
        self._lists = {key: IdList.read(Path(qc[key]).expanduser()) for key in ("keep", "drop") if qc[key]}
        self._n_named, self._chromosomes = Counter[str](), set[str]()

    def __call__(self, variants: Variants, file: str) -> Flags:
        chosen = self.wanted(variants, file)
        chosen[chosen] = self.spared(variants if chosen.all() else variants.take(chosen), file)
        return chosen

    def wanted(self, variants: Variants, file: str) -> Flags:
        """By the regions and the keep list."""
        chosen = self._regions.contain(variants, file) if self._regions else np.ones(len(variants), dtype=bool)
        if self._regions and variants.chromosome is not None:
            names = set(variants.chromosome[chosen].tolist())
            self._chromosomes.update(names, map(sequence_of, names))
        return chosen & self._named("keep", variants) if "keep" in self._lists else chosen

    def spared(self, variants: Variants, file: str) -> Flags:
        """Flag those of the wanted variants that the drop list, their positions and their FILTER leave."""
        is_left = ~self._named("drop", variants) if "drop" in self._lists else np.ones(len(variants), dtype=bool)
        for reason, fails in (
            ("withdrawn", variants.is_withdrawn),
            ("filter", variants.filtered_out(self._qc["filter"])),
        ):
            self._n_named[reason] += int((is_left & fails).sum())
            is_left &= ~fails
        refuse_formulas(variants, is_left, file, "list it in `qc.drop`")
        return is_left

    def is_dropped(self, variants: Variants) -> Flags:
        """Flag the variants that the drop list names or that have been withdrawn, without counting them."""
        return variants.is_withdrawn | ("drop" in self._lists and self._lists["drop"].names(variants))

    def _named(self, key: str, variants: Variants) -> Flags:
        is_named = self._lists[key].names(variants)
        self._n_named[key] += int(is_named.sum())
        return is_named

    def notes(self) -> Iterator[str]:
        yield from filter_notes(self._n_named["filter"])
        if count := self._n_named["withdrawn"]:
            yield f"{counted(count, 'variant')} with a negative position: left out, as in PLINK"
        for key in self._lists:
            if not self._n_named[key]:
                yield f"{self._qc[key]}: names none of the variants, so `qc.{key}` finds nothing to {key}"
        if self._regions and (
            empty := sorted(self._regions.intervals.keys() - self._chromosomes, key=chromosome_order)
        ):
            yield f"`qc.regions` holds no variant on chromosome {', '.join(empty[:10])}{', …' * (len(empty) > 10)}"


@stored_as("Conditions")
@dataclass(frozen=True)
class Conditions:
    """Named variants, with their values [variants, samples]. An ID that several variants have gives them all."""

    names: list[str]
    values: Floats

    @classmethod
    def read(cls, ids: Sequence[str], files: Mapping[str, "Genotypes"], rows: Mapping[str, Integers]) -> "Conditions":
        wanted, found, parts = IdList([ids]), list[Variants](), []
        for key, file in files.items():
            for start, page in file.pages():
                if len(places := np.flatnonzero(wanted.names(page))):
                    found.append(page.take(places))
                    parts.append(np.where(rows[key] < 0, np.nan, file.values(start + places, rows[key])))
                if sum(map(len, found)) > MOST_FOR_AN_ID * len(ids):
                    cause = f"its IDs name over {MOST_FOR_AN_ID} variants each, as in {file.name}"
                    raise InputError(cause, place="key `scan.condition`")
        require_named(ids, found)
        names, seen = [str(name) for one in found for name in one.ids.tolist()], Counter[str]()
        for number, name in enumerate(names):
            seen[name] += 1
            names[number] += f" ({seen[name]})" * (seen[name] > 1)
        return cls(names, np.vstack(parts, dtype=float))


def require_named(ids: Sequence[str], parts: Sequence[Variants]) -> None:
    """Refuse an ID of `scan.condition` that none of the variants has."""
    wanted = IdList([ids])
    found = [part.take(np.flatnonzero(wanted.names(part))) for part in parts]
    for name in (name for name in ids if not any(IdList([[name]]).names(one).any() for one in found)):
        cause = f"no variant has the ID {name!r} in the files that are scanned, or in any `qc.regions` of them"
        raise InputError(cause, place="key `scan.condition`")
