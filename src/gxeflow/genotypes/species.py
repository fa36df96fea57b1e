"""Whether chromosomes 23 to 26 are a human's X, Y, XY and MT, where nothing states the number of autosomes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Integers, evenly_spaced
from gxeflow.errors import InputError
from gxeflow.genotypes.variants import HUMAN, Variants, evident_autosomes, letters_for

LONGEST_MT, BETWEEN_PARS = 20_000, (10_000_000, 80_000_000)
EXAMINED_VARIANTS, TELLING_HETEROZYGOTES = 50, 50
_HUMAN_AUTOSOMES = {str(number) for number in range(1, HUMAN + 1)}


class Numbered(NamedTuple):
    """A file with its chromosomes as written. `values` reads variants by their places, as [variants, samples]."""

    pages: Callable[[], Iterable[tuple[int, Variants]]]
    values: Callable[[Integers], NDArray[np.floating[Any]]]


def refuse_doubtful_species(written: Collection[str], files: Mapping[str, Numbered]) -> None:
    """Refuse files whose numbers would be read one way, while they clearly suggest the other."""
    advice = "set `autosomes` to the species' number of them, which is 22 for humans"
    if not (highest := evident_autosomes(written)):
        for file, cause in signs_of_other_species(written, files):
            raise InputError(f"{cause}; {advice}", file=file)
    elif letters_for(written, HUMAN) and _HUMAN_AUTOSOMES.issubset(written) and _is_stray(highest, written):
        cause = f"chromosome {highest} suggests another species, but the others are a human's; {advice}"
        raise InputError(cause, place="key `autosomes`")


def _is_stray(highest: int, written: Collection[str]) -> bool:
    return highest > 28 and {"27", str(highest - 1)}.isdisjoint(written)


def signs_of_other_species(written: Collection[str], files: Mapping[str, Numbered]) -> Iterator[tuple[str, str]]:
    """Yield each file that has a chromosome from 23 to 26 which cannot be a human's, with the reason."""
    letters = letters_for(written, HUMAN)
    if letters.keys() <= {"23"} and not set(letters.values()).intersection(written):
        return
    counts, on_24 = Counter[str](), dict[str, list[Integers]]()
    for name, file in files.items():
        for start, page in file.pages():
            if page.chromosome is None:
                continue
            counts.update(page.chromosome.tolist())
            for number in page.chromosomes.intersection(letters):
                places = np.flatnonzero(page.chromosome == number)
                if letters[number] in written:
                    yield (
                        name,
                        f"has chromosome {number}, which in humans is {letters[number]}, and the genotypes have both",
                    )
                elif page.position is not None and not _are_human(letters[number], page.position[places]):
                    yield name, f"chromosome {number} has positions that a human's {letters[number]} has not"
                elif number == "24":
                    on_24.setdefault(name, []).append(start + places)
    # A human Y has far fewer variants than an autosome, and those that a chip calls badly can be heterozygous.
    sizes = [counts[name] for name in _HUMAN_AUTOSOMES.intersection(counts)]
    for name, parts in on_24.items() if counts["24"] >= max(2, min(sizes, default=0) / 2) else ():
        places = np.concatenate(parts)
        if _are_diploid(files[name].values(places[evenly_spaced(len(places), EXAMINED_VARIANTS)])):
            yield name, "the samples have two copies of chromosome 24, which in humans is Y"


def _are_human(letter: str, positions: Integers) -> bool:
    is_foreign = {"MT": positions > LONGEST_MT, "XY": (BETWEEN_PARS[0] < positions) & (positions < BETWEEN_PARS[1])}
    return letter not in is_foreign or is_foreign[letter].mean() <= 0.5


def _are_diploid(values: NDArray[np.floating[Any]]) -> bool:
    """Whether nearly all samples have calls, and about as many are heterozygous as two copies would make."""
    counts = (~np.isnan(values)).sum(1)
    means = np.nansum(values, 1) / counts.clip(1)
    expected = float(counts @ (means * (1 - means / 2)))
    has_all_calls = counts.sum() > 0.9 * values.size and (values > 1.5).any()  # a haploid Y may be coded 0 and 1
    return bool(has_all_calls and expected > TELLING_HETEROZYGOTES and (values.round() == 1).sum() > 0.75 * expected)
