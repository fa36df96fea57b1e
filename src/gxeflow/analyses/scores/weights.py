"""Reading a score's weights: a scoring file of the PGS Catalog, or a file for PLINK's `--score`."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.errors import InputError
from gxeflow.files.text.cells import TextBudget, read_cells
from gxeflow.files.text.layout import Layout, detect_layout
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.files.text.words import is_missing, likely_mark, plain_name, to_number
from gxeflow.genotypes.genes import require_assembly

MOST_ROWS, MOST_HEADER_LINES = 50_000_000, 100
# Each column's names, the preferred first. Those with `hm` are the Catalog's harmonised ones.
TEXTS = {
    "id": ("hmrsid", "rsid", "id", "snp", "variantid", "markername", "snpid"),
    "chromosome": ("hmchr", "chrname", "chr", "chrom", "chromosome"),
    "effect": ("effectallele", "a1", "ea", "allele", "allele1"),
    "other": ("otherallele", "referenceallele", "a2", "oa", "nea", "noneffectallele", "allele2"),
    "inferred": ("hminferotherallele",),
}
NUMBERS = {
    "position": ("hmpos", "chrposition", "pos", "bp", "position", "basepairlocation"),
    "weight": ("effectweight", "weight", "beta", "score", "effect", "logor", "or"),
    "frequency": ("allelefrequencyeffect", "effectallelefrequency", "eaf", "a1freq"),
}
NOT_ADDITIVE = ("isdominant", "isrecessive", "ishaplotype", "isdiplotype", "isinteraction")
_STATED = re.compile(r"(?im)^\W*(hmpos_build|genome_build|weight_type) *= *([\w.() ]*)")
_RATIO = re.compile(r"(?i)(?!.*\b(log|ln)).*\b(OR|HR|odds|hazard)")
LEAST_USUAL_RATIO = 0.8  # the median of ratios is near 1, and that of their logarithms is far less


@dataclass(frozen=True)
class Weights:
    """A file's rows. What it lacks is empty, 0 or NaN. A row that is not `additive` cannot be used."""

    ids: list[str]
    chromosomes: list[str]
    positions: Integers
    effect: list[str]
    other: list[str]
    weights: Floats
    frequencies: Floats
    additive: Flags
    reading: str = ""


def read_weights(path: Path, assembly: str) -> Weights:
    """Read a score, unless its header names another `assembly`."""
    top = "\n".join(decode(line) for _, line in islice(numbered_lines(path), MOST_HEADER_LINES))
    stated = {name.lower(): value for name, value in _STATED.findall(top)}
    require_assembly(path, stated.get("hmpos_build", stated.get("genome_build", "")), assembly)
    layout = detect_layout(path)
    names = list(map(plain_name, layout.header or ()))
    places = _columns(layout, names)
    texts, numbers = _read(layout, places)
    weights = numbers["weight"]
    if not np.nan_to_num(weights).any():
        raise InputError("has no weight that is not 0", file=path)
    weights, reading = _as_effects(weights, stated.get("weight_type", ""), names, places["weight"])
    additive = ~np.isnan(weights)
    for flags in (texts[name] for name in NOT_ADDITIVE if name in texts):
        additive &= ~np.isin(np.strings.lower(flags), ["true", "1"])
    none, unknown = [""] * len(weights), np.full(len(weights), np.nan)
    other = texts.get("other", none)
    if "inferred" in texts:  # which lists several where a site has more than two alleles
        other = [own or ("" if "/" in likely else likely) for own, likely in zip(other, texts["inferred"], strict=True)]
    positions = np.nan_to_num(numbers.get("position", unknown)).clip(0, 1e12).astype(np.int64)
    place = texts.get("id", none), texts.get("chromosome", none), positions
    return Weights(
        *place, texts["effect"], other, np.nan_to_num(weights), numbers.get("frequency", unknown), additive, reading
    )


def _as_effects(weights: Floats, kind: str, names: list[str], place: int) -> tuple[Floats, str]:
    """Take the logarithms of ratios, and say what was done. A header may name the ratio whose logarithm is given."""
    is_named = names[place:][:1] == ["or"]
    if not (is_named or _RATIO.match(kind)):
        return weights, ""
    is_likely = not {"or", "hr"} & set(names) and np.nanmedian(weights) >= LEAST_USUAL_RATIO
    if np.nanmin(weights) > 0 and (is_named or is_likely):
        return np.log(weights), "its weights are ratios, whose logarithms are taken"
    return weights, "its weights are said to be ratios, but are taken to be their logarithms already"


def _columns(layout: Layout, names: list[str]) -> dict[str, int]:
    known = TEXTS | NUMBERS | {name: (name,) for name in NOT_ADDITIVE}
    found = {role: names.index(one) for role, own in known.items() for one in reversed(own) if one in names}
    if {"effect", "weight"} <= found.keys() and ("id" in found or {"chromosome", "position"} <= found.keys()):
        return found
    if layout.width == 3 and found.items() <= (plain := {"id": 0, "effect": 1, "weight": 2}).items():
        return plain
    cause = (
        "must have just the three columns of PLINK's --score (ID, allele, weight), or a header that names "
        "effect_allele, effect_weight, and either rsID or chr_name and chr_position"
    )
    if "dosage1weight" in names:
        cause = "has a weight for each genotype, and a score needs one for each copy of an allele"
    raise InputError(cause, file=layout.path, place=f"line {max(1, layout.first_line - 1)}")


def _read(layout: Layout, places: dict[str, int]) -> tuple[dict[str, list[str]], dict[str, Floats]]:
    mark, budget = likely_mark(layout.first_cells(places["weight"])) or ".", TextBudget(layout.path)
    texts = {role: list[str]() for role in places if role not in NUMBERS}
    numbers = {role: [np.empty(0)] for role in places if role in NUMBERS}
    for cells in read_cells(layout, list(places.values())):
        rows, (values, is_text) = np.flatnonzero(~cells.is_empty), cells.numbers(mark)
        for slot, role in enumerate(places):
            if role in texts:
                texts[role] += budget.texts(cells, (rows, slot))
                continue
            doubtful = rows[is_text[rows, slot] | np.isinf(values[rows, slot])]
            for row, text in zip(doubtful.tolist(), cells.texts((doubtful, slot)), strict=True):
                number = to_number(text, mark, grouped=role == "position")
                values[row, slot] = number = np.nan if number is None else number
                is_of_several = role == "position" and bool(re.fullmatch(r"\d+((;|_x_)\d+)+", text))
                if role != "frequency" and not (np.isfinite(number) or is_missing(text) or is_of_several):
                    cause = f"the {role} {text[:40]!r} is not a number"
                    raise InputError(cause, file=layout.path, place=f"line {cells.lines[row]}")
            numbers[role].append(values[rows, slot])
        if len(texts["effect"]) > MOST_ROWS:
            raise InputError(f"has over {MOST_ROWS:,} weights", file=layout.path)
    return texts, {role: np.concatenate(parts) for role, parts in numbers.items()}
