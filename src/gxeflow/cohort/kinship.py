"""Tables of pairwise kinship, as KING, PLINK 2, Hail and others write them, and whom to drop from related pairs."""

import heapq
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.text.cells import read_texts
from gxeflow.files.text.layout import detect_layout, named_column
from gxeflow.files.text.words import is_missing, to_number

KINSHIP_COLUMNS = ("iid1", "id1", "is", "i"), ("iid2", "id2", "js", "j"), ("kinship", "kin")
_KEYED = re.compile(r'\{"s": ?"(.*)"\}')  # as Hail writes a sample unless its table is flattened


@dataclass(frozen=True)
class Kinship:
    """The pairs that a kinship table lists.

    `iid` and `fid` hold the first sample of every pair, then the second of every pair.
    """

    iid: list[str]
    fid: list[str] | None
    kinship: NDArray[np.float64]
    lines: NDArray[np.int64]
    is_within_families: bool = False


def read_kinship(path: Path, warnings: list[str]) -> Kinship:
    layout = detect_layout(path)
    wanted = [named_column(layout, names) for names in KINSHIP_COLUMNS]
    columns = [column for column in wanted if column is not None]
    if len(columns) < len(wanted):
        raise InputError(
            "is not a KING kinship table: it needs a header with ID1 and ID2 (or IID1 and IID2, or i.s and j.s) "
            "and Kinship (or kin)",
            file=path,
            place=f"line {layout.first_line - (layout.header is not None)}",
        )
    families = [column for name in ("fid1", "fid2") if (column := named_column(layout, [name])) is not None]
    if len(families) < 2:
        families = [] if (shared := named_column(layout, ["fid"])) is None else [shared]
    (first, second, texts, *fids), lines = read_texts(layout, columns + families)
    kinship = _coefficients(texts, lines, path)
    if (is_unknown := np.isnan(kinship)).any():
        if is_unknown.all():
            raise InputError("every value is missing", file=path, place="column 'Kinship'")
        warnings.append(
            f"{path}: {is_unknown.sum():,} pairs have no kinship, such as that on line "
            f"{lines[is_unknown.argmax()]}, and are taken for unrelated"
        )
    is_within_families = len(fids) == 1 and len(set(fids[0])) > 1
    iids = [keyed[1] if (keyed := _KEYED.fullmatch(name)) else name for name in first + second]
    return Kinship(iids, fids[0] + fids[-1] if fids else None, kinship, lines, is_within_families)


def _coefficients(texts: list[str], lines: NDArray[np.int64], path: Path) -> NDArray[np.float64]:
    values: dict[str, float] = {}
    for text in dict.fromkeys(texts):
        # A kinship has no thousands, so either mark is decimal.
        value = np.nan if is_missing(text) else to_number(text.replace(",", "."))
        if value is None or value > 1:
            cause = f"the kinship {text[:40]!r} is not a number of at most 1"
            raise InputError(cause, file=path, place=f"line {lines[texts.index(text)]}")
        values[text] = value
    return np.fromiter(map(values.__getitem__, texts), np.float64, len(texts))


def break_pairs(first: NDArray[np.int64], second: NDArray[np.int64], n_samples: int) -> NDArray[np.bool_]:
    """Choose samples to drop so that no related pair is left. The pairs may repeat, and their order has no effect.

    The sample with the most relatives goes first, and the later one on a tie. But anyone's only
    relative goes before that, as some smallest choice always holds it.
    """
    owners, relatives = np.divmod(np.unique([first * n_samples + second, second * n_samples + first]), n_samples)
    bounds = np.searchsorted(owners, np.arange(n_samples + 1))
    degree, starts, others = np.diff(bounds).tolist(), bounds.tolist(), relatives.tolist()
    is_dropped = [False] * n_samples

    def kept_relatives(sample: int) -> list[int]:
        return [other for other in others[starts[sample] : starts[sample + 1]] if not is_dropped[other]]

    with_one = [sample for sample in range(n_samples) if degree[sample] == 1]  # sorted, so already a heap
    with_many = sorted((-degree[sample], -sample) for sample in range(n_samples) if degree[sample] > 1)
    dropped: list[int] = []
    while with_one or with_many:
        if with_one:
            if degree[leaf := heapq.heappop(with_one)] != 1:
                continue
            (sample,) = kept_relatives(leaf)
        else:
            count, sample = heapq.heappop(with_many)
            if degree[sample := -sample] != -count:
                if degree[sample] > 1:
                    heapq.heappush(with_many, (-degree[sample], -sample))
                continue
        is_dropped[sample], degree[sample] = True, 0
        dropped.append(sample)
        for other in kept_relatives(sample):
            degree[other] -= 1
            if degree[other] == 1:
                heapq.heappush(with_one, other)
    for sample in reversed(dropped):  # all of a sample's relatives may have gone after it
        is_dropped[sample] = bool(kept_relatives(sample))
    return np.array(is_dropped, dtype=bool)
