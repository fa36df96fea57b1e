"""How much of each cohort was pooled, by the `counts` of a `PooledScan`."""

from collections import Counter
from collections.abc import Iterator

from gxeflow.arrays import Floats
from gxeflow.errors import InputError
from gxeflow.pooling.matching import Pool
from gxeflow.wording import counted

BY_CHANCE = 0.01  # the most of their variants that cohorts on different assemblies share


def require_shared(pool: Pool, counts: Floats, withheld: Counter[str]) -> None:
    """Refuse cohorts that have next to nothing to pool. `withheld` counts the rows that were set aside, by reason."""
    for scan, (set_aside, used, *_) in zip(pool.scans, counts, strict=True):
        if set_aside and not used:
            cause = f"none of its variants can be pooled, chiefly as: {withheld.most_common(1)[0][0]}"
            raise InputError(cause, file=scan.path)
    if not counts[:, 4].any():
        raise InputError(
            "the cohorts share no variant, by position and alleles; their assemblies may differ",
            place=pool.name,
        )
    for scan, (_, used, _, _, shared, _) in zip(pool.scans, counts, strict=True):
        is_stated = scan.assembly and sum(bool(one.assembly) for one in pool.scans) > 1
        if used and shared < BY_CHANCE * counts[:, 1][counts[:, 1] > 0].min() and not is_stated:
            cause = (
                f"shares only {shared:,.0f} of its {used:,.0f} variants with the other cohorts, by position and "
                "alleles, so its assembly seems to differ; lift it over, or leave it out"
            )
            raise InputError(cause, file=scan.path)


def unpooled(pool: Pool, counts: Floats) -> Iterator[str]:
    """Yield warnings of what could not be pooled."""
    for scan, (set_aside, used, *_, symbolic) in zip(pool.scans, counts, strict=True):
        if 4 * set_aside > used:
            yield f"{set_aside:,.0f} of the variants of {scan.cohort} are set aside; the withheld file says why"
        if symbolic:
            yield (
                f"{scan.cohort} spells the alleles of {counted(int(symbolic), 'variant')} with symbols, such as I "
                "and D for indels, which are not pooled with cohorts that spell them otherwise; give their bases"
            )
    if lacking := [scan for scan in pool.scans if not scan.has_main_effect and not scan.contrast]:
        yield (
            f"{counted(len(lacking), 'cohort')}, such as {lacking[0].cohort}, gave no main effect for this "
            "exposure alone, so there is no joint test; run GEM with one exposure and `--output-style meta`"
        )
