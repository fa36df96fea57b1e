"""Each variant's frequency, missing calls, imputation quality and Hardy–Weinberg test, and whether they pass QC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.jit import compiled
from gxeflow.genotypes.encoding import Encoding, count_calls, pack_codes
from gxeflow.genotypes.moments import Moments
from gxeflow.genotypes.reader import Genotypes
from gxeflow.linalg.packing import CALLED_WITHIN, NO_DOSAGE

# A frequency that equals the limit must pass whichever allele is counted, and 1 − 0.99 is not 0.01.
ROUNDING = 1e-12
POOR_INFO = 0.3


@dataclass(frozen=True)
class Quality:
    """Each variant's mean and imputation quality, and whether it passes QC.

    `info` is NaN for hard calls, and for values that are no allele counts.
    """

    means: Floats
    info: Floats
    passes: Flags

    @classmethod
    def concatenate(cls, parts: Sequence["Quality"]) -> "Quality":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Tally:
    """The count, mean and mean square about it of each variant's observed values, among `n_samples`.

    `calls` [variants, 3] counts the samples that are called 0, 1 and 2, if that is needed.
    """

    n_samples: int
    count: NDArray[Any]
    mean: Floats
    spread: Floats
    calls: Integers | None = None

    @classmethod
    def of_moments(cls, moments: Moments, encoding: Encoding) -> "Tally":
        count, mean, calls = moments.count, moments.mean, None
        spread = moments.variance * (count - 1) / np.maximum(count, 1)
        if encoding is Encoding.CALLS:
            copies, squares = np.nan_to_num(count * mean), np.nan_to_num(count * (spread + mean**2))
            twos = (squares - copies) / 2
            calls = np.rint(np.column_stack([count - copies + twos, copies - 2 * twos, twos])).astype(np.int64)
        return cls(int(moments.n_samples[0]), count, mean, spread, calls)

    @classmethod
    def of_rows(cls, rows: NDArray[Any], file: Genotypes, is_chosen: Flags, *, with_calls: bool) -> "Tally":
        """Tally the chosen samples of `rows`, which are as `file` reads them."""
        n_samples = int(np.count_nonzero(is_chosen))
        if file.encoding is Encoding.CALLS:
            # The other samples get the zero bits of padding, which `count_calls` does not count.
            chosen = rows & pack_codes(is_chosen[None] * np.uint8(3))
            return cls.of_moments(Moments.of_counts(count_calls(chosen, n_samples), n_samples), file.encoding)
        if not file.allele_counts:  # their mean may dwarf their spread
            return cls.of_moments(Moments.of_values(rows.compress(is_chosen, axis=1)), file.encoding)
        if file.encoding is Encoding.DOSAGES:
            return cls.of_steps(compiled(sum_steps)(rows, -is_chosen.astype(np.int16), with_calls), n_samples)
        count, total, squares = compiled(_sum_values, any_order=True)(rows, is_chosen)
        calls = None
        if with_calls:
            values = rows.compress(is_chosen, axis=1)
            calls = np.column_stack([(np.abs(values - call) <= CALLED_WITHIN).sum(1) for call in range(3)])
        with np.errstate(invalid="ignore"):
            return cls(n_samples, count, total / count, ((squares - total**2 / count) / count).clip(0), calls)

    @classmethod
    def of_steps(cls, sums: Integers, n_samples: int) -> "Tally":
        """Tally dosages from the sums that `sum_steps` gives."""
        unit, count, total, squares = sums[:, :4].T.astype(float)
        with np.errstate(invalid="ignore"):
            mean, spread = (total + unit * count) / count / unit, (squares - total**2 / count) / count / unit**2
        return cls(n_samples, count, mean, spread.clip(0), sums[:, 4:])

    @property
    def info(self) -> Floats:
        """MaCH's r², if every sample has two copies."""
        return _ratio(self.spread, self.mean * (2 - self.mean) / 2)

    def judged(
        self, file: Genotypes, qc: Mapping[str, Any], is_diploid: Flags | bool, info: Floats | None = None
    ) -> Quality:
        """Apply the limits of `qc`. Any `info` takes the place of the tally's own."""
        no_info, passes = np.full(len(self.mean), np.nan), np.ones(len(self.mean), dtype=bool)
        if not file.allele_counts:
            return Quality(self.mean, no_info, passes)
        passes &= np.nan_to_num(np.minimum(self.mean, 2 - self.mean) / 2) >= qc["maf"] - ROUNDING
        passes &= 1 - self.count / max(1, self.n_samples) <= qc["missing"] + ROUNDING
        if file.encoding is Encoding.CALLS:
            info = no_info
        else:
            info = self.info if info is None else info
            passes &= np.nan_to_num(info) >= qc["info"] - ROUNDING
        if qc["hwe"] and (tested := passes & is_diploid).any():
            assert self.calls is not None
            passes[tested] = compiled(hardy_weinberg)(self.calls[tested]) >= qc["hwe"]
        return Quality(self.mean, info, passes)


def sum_steps(rows: NDArray[np.int16], mask: NDArray[np.int16], with_calls: bool) -> Integers:
    """Sum each variant's dosages over the samples where `mask` is −1.

    The result [variants, 7] has the unit; the count, sum and sum of squares of the steps; and the calls.

    With no branch, the processor takes many samples at once.
    """
    sums = np.zeros((len(rows), 7), np.int64)
    for number in range(len(rows)):
        row, count, total, squares = rows[number], 0, 0, 0
        for sample in range(len(mask)):
            known = mask[sample] & -np.int16(row[sample] != NO_DOSAGE)
            value = row[sample] & known
            count, total, squares = count - known, total + value, squares + value * value
        sums[number, 0], sums[number, 1], sums[number, 2], sums[number, 3] = row[-1], count, total, squares
        for call in range(3 * with_calls):
            centre, reach = (call - 1) * row[-1], int(CALLED_WITHIN * row[-1])
            lowest, highest, count = max(centre - reach, NO_DOSAGE + 1), centre + reach, 0
            for sample in range(len(mask)):
                count += (mask[sample] != 0) & (row[sample] >= lowest) & (row[sample] <= highest)
            sums[number, 4 + call] = count
    return sums


def _sum_values(rows: NDArray[np.floating[Any]], is_chosen: Flags) -> Floats:
    sums = np.empty((3, len(rows)))
    for number in range(len(rows)):
        row, count, total, squares = rows[number], 0.0, 0.0, 0.0
        for sample in range(len(is_chosen)):
            is_known = is_chosen[sample] & (row[sample] == row[sample])
            value = float(row[sample]) if is_known else 0.0
            count, total, squares = count + is_known, total + value, squares + value * value
        sums[0, number], sums[1, number], sums[2, number] = count, total, squares
    return sums


def hardy_weinberg(calls: Integers) -> Floats:
    """The exact test of Wigginton, Cutler and Abecasis (2005), from the counts [variants, 3] of 0, 1 and 2.

    It sums the chances of all numbers of heterozygotes that are no likelier than the one observed. Each chance
    follows from its neighbour's, outwards from the likeliest, until the rest are too small to count.
    """
    found = np.ones(len(calls))
    for variant in range(len(calls)):
        n, observed = calls[variant].sum(), calls[variant, 1]
        rare = observed + 2 * min(calls[variant, 0], calls[variant, 2])
        middle = rare * (2 * n - rare) // max(1, 2 * n)
        middle += (middle + rare) % 2
        own, total, tail = 1.0, 1.0, 0.0
        for step, is_summing in ((2 if observed > middle else -2, False), (2, True), (-2, True)):
            mixed, chance = middle, 1.0
            while 0 <= mixed + step <= rare and chance > (1e-17 * own if is_summing else 1e-305):
                if not is_summing and mixed == observed:
                    break
                fewer, more = (rare - mixed) // 2, n - (rare + mixed) // 2
                if step > 0:
                    chance *= 4 * fewer * more / ((mixed + 1) * (mixed + 2))
                else:
                    chance *= mixed * (mixed - 1) / (4 * (fewer + 1) * (more + 1))
                mixed += step
                if is_summing:
                    total, tail = total + chance, tail + chance * (chance <= own * (1 + 1e-9))
                chance *= chance > 1e-305
            own = own if is_summing else chance
        found[variant] = min(1.0, (tail + (own * (1 + 1e-9) >= 1)) / total)
    return found


@dataclass(frozen=True)
class Judge:
    """Applies QC to rows as they are read. `rows` has its samples' places in each file, or None for all the file's."""

    qc: Mapping[str, Any]
    rows: Mapping[str, Integers] | None

    def samples(self, key: str, file: Genotypes) -> Flags:
        is_chosen = np.full(file.n_samples, self.rows is None)
        if self.rows is not None:
            is_chosen[self.rows[key][self.rows[key] >= 0]] = True
        return is_chosen

    def __call__(
        self, rows: NDArray[Any], places: Integers, file: Genotypes, is_chosen: Flags, is_diploid: Flags | bool
    ) -> Quality:
        """Judge the `rows` of the file's variants at `places`."""
        tally = Tally.of_rows(rows, file, is_chosen, with_calls=bool(self.qc["hwe"]))
        info = tally.info
        for stretch in file.ploidy if file.encoding is not Encoding.CALLS else ():
            if (inside := stretch.has(places)).any():
                groups = (is_chosen & own for own in (~stretch.is_haploid, stretch.is_haploid))
                info[inside] = _info_by_copy(
                    *(Tally.of_rows(rows[inside], file, own, with_calls=False) for own in groups)
                )
        return tally.judged(file, self.qc, is_diploid, info)


def _info_by_copy(diploid: Tally, doubled: Tally) -> Floats:
    """MaCH's r² where some samples have one copy, which is coded 0 to 2. As in Minimac, each copy counts once."""
    copies = 2 * diploid.count + doubled.count
    counted = np.nan_to_num(diploid.count * diploid.mean) + np.nan_to_num(doubled.count * doubled.mean) / 2
    frequency = counted / np.maximum(copies, 1)
    of_two, of_one = (
        np.nan_to_num(own.count * (own.spread + (own.mean - 2 * frequency) ** 2)) for own in (diploid, doubled)
    )
    return _ratio(of_two + of_one / 4, copies * frequency * (1 - frequency))


def _ratio(spread: Floats, expected: Floats) -> Floats:
    return np.divide(spread, expected, out=np.full(len(spread), np.nan), where=expected > 0).clip(max=1)
