"""Whether each cohort's own leads are found in the other cohorts."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import chdtri, log_ndtr

from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.scan.follow_up import clump
from gxeflow.arrays import Integers
from gxeflow.files.tsv import p_value_text
from gxeflow.pooling.alleles import Aligned
from gxeflow.pooling.matching import Pool
from gxeflow.pooling.own_findings import OwnLead
from gxeflow.pooling.spill import position_of
from gxeflow.pooling.weighting import Effects
from gxeflow.wording import LEVEL

TESTS = {"interaction": 1, "joint": 2}  # with their degrees of freedom
COLUMNS = (
    *("trait", "exposure", "contrast", "cohort", "test", "id", "chromosome", "base_pair_location", "effect_allele"),
    *("other_allele", "beta", "standard_error", "p_value", "neg_log_10_p_value", "n_others", "beta_others"),
    *("se_others", "p_others", "neg_log_10_p_others", "same_direction", "replicates", "verdict", "lead_contrast"),
)
Found = tuple[tuple[int, str], dict[str, Any]]  # a cohort's number and a test, and a row


class Replication:
    """Looks each cohort's lead variants up in the other cohorts.

    A cohort's leads are those of its `lead_variants.tsv`. Without one, its hits are clumped by distance.
    """

    def __init__(self, pool: Pool, leads: Sequence[Sequence[OwnLead] | None], options: Mapping[str, Any]) -> None:
        self._pool, self._options = pool, options
        # A variant that leads for this contrast and for all of them is listed as the first.
        self._listed = [
            None
            if own is None
            else {(one.test, one.id, one.position): one for one in sorted(own, key=lambda one: one.contrast != "all")}
            for own in leads
        ]
        self._found: dict[tuple[int, str], list[dict[str, Any]]] = {}

    def find(
        self, chromosome: str, table: pa.Table, cohort: Integers, effects: Effects, aligned: Aligned, used: Effects
    ) -> Iterator[Found]:
        """Yield the leads in a stretch of a chromosome, each with what the other cohorts show.

        `effects` are of all its rows as they were read, and `used` of those that are aligned.
        """
        places = np.full(len(table), -1)
        places[aligned.rows] = np.arange(len(aligned.rows))
        for test, df in list(TESTS.items())[: 1 + self._pool.has_main_effect]:
            with np.errstate(all="ignore"):
                statistics = effects.joint_statistic if df == 2 else (effects.beta / effects.standard_error) ** 2
            is_unlisted = np.array([listed is None for listed in self._listed])[cohort]
            names = pa.array(
                {name for listed in self._listed for own, name, _ in listed or () if own == test}, pa.string()
            )
            is_named = pc.is_in(table["id"], names).to_numpy()
            is_hit = is_unlisted & (statistics >= chdtri(df, self._options["lead_p"]))
            for row in np.flatnonzero(is_hit | is_named & ~is_unlisted).tolist():
                about = {name: table[name][row].as_py() for name in ("id", "effect_allele", "other_allele")}
                about |= {"chromosome": chromosome, "base_pair_location": position_of(table["key"][row].as_py())}
                listed = self._listed[cohort[row]]
                if listed is None or (own := listed.get((test, about["id"], about["base_pair_location"]))):
                    about |= {"verdict": own.verdict, "lead_contrast": own.contrast} if listed and own else {}
                    log_p = -statistics[row] / 2 if df == 2 else math.log(2) + log_ndtr(-math.sqrt(statistics[row]))
                    about |= {"beta": effects.beta[row], "standard_error": effects.standard_error[row], "log_p": log_p}
                    about |= _in_the_others(aligned, used, places[row], df) if places[row] >= 0 else {"n_others": 0}
                    if df == 2:  # a joint test is of no one effect
                        about |= dict.fromkeys(("beta", "standard_error", "beta_others", "se_others"))
                    yield (int(cohort[row]), test), about | p_value_cells(log_p)

    def add(self, found: Iterable[Found]) -> None:
        for key, row in found:
            self._found.setdefault(key, []).append(row)

    def rows(self) -> Iterator[dict[str, Any]]:
        for (number, test), hits in sorted(self._found.items()):
            log_p, position = np.array([(hit["log_p"], hit["base_pair_location"] or np.nan) for hit in hits]).T
            distance = 1000 * self._options["clump_kb"] if self._listed[number] is None else -1
            leads = [
                hits[at] for at, _ in clump(log_p, np.array([hit["chromosome"] for hit in hits]), position, distance)
            ]
            n_tested = sum(lead["n_others"] > 0 for lead in leads)
            for lead in leads:
                if lead["n_others"]:
                    lead["replicates"] = lead["same_direction"] and lead["neg_log_10_p_others"] > -math.log10(
                        LEVEL / n_tested
                    )
                yield {"cohort": self._pool.scans[number].cohort, "test": test} | lead


def _in_the_others(aligned: Aligned, used: Effects, place: int, df: int) -> dict[str, Any]:
    """The other cohorts' pooled effect of the allele that this cohort counts."""
    variant = int(np.searchsorted(aligned.starts, place, "right"))
    end = aligned.starts[variant] if variant < len(aligned.starts) else len(aligned.rows)
    if not len(rest := np.setdiff1d(np.arange(aligned.starts[variant - 1], end), place)):
        return {"n_others": 0}
    own, others = used.take(np.array([place])), used.take(rest).pooled(np.zeros(1, np.int64))
    agreement = own.beta_g * others.weighted[3] + own.beta * others.weighted[4] if df == 2 else own.beta * others.beta
    z = np.sign(own.beta) * others.beta / others.standard_error
    log_p = float((-others.joint_statistic / 2 if df == 2 else log_ndtr(-z))[0])
    return {
        "n_others": len(rest),
        "beta_others": float(others.beta[0]) * (-1 if aligned.is_reversed[place] else 1),
        "se_others": float(others.standard_error[0]),
        "p_others": p_value_text(log_p),
        "neg_log_10_p_others": log_p / -math.log(10),
        "same_direction": bool(agreement[0] > 0),
    }
