"""The rows that scores and sets add to the result tables, whether they come from files or from arrays."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gxeflow.analyses import sets
from gxeflow.analyses.scores import TestedScore
from gxeflow.arrays import Floats
from gxeflow.files.tsv import Row, p_value_text
from gxeflow.pipeline.plan import PlannedScan
from gxeflow.pipeline.results import Tables
from gxeflow.wording import EVERYONE, pair_name

if TYPE_CHECKING:
    from gxeflow.analyses.scores.matching import Matched
    from gxeflow.analyses.sets.lists import SetList

USUALLY_MATCHED = 0.75  # of a score's squared weights


def which_pair(pair: PlannedScan) -> dict[str, Any]:
    return {"analysis": pair.analysis, "trait": pair.trait.name, "exposure": pair.exposure, "group": EVERYONE}


def add_matching_notes(matched: Mapping[str, "Matched"], tables: Tables) -> None:
    for name, own in ((name, own) for name, own in matched.items() if not own.refusal):
        level = "note" if own.weight_matched >= USUALLY_MATCHED else "warning"
        tables["notes"].append({"analysis": "scores", "note": f"score {name!r}: {own.note}", "level": level})


def add_scores(
    pair: PlannedScan, tested: Mapping[str, TestedScore], matched: Mapping[str, "Matched"], tables: Tables
) -> None:
    """Add one pair's scores, of which those from files are among the `matched`."""
    which, units = which_pair(pair), list[dict[str, Any]]()
    for name, own in tested.items():
        about, file = which | {"score": name}, matched.get(name)
        about |= {"n_variants": len(file.variants), "weight_matched": file.weight_matched} if file else {}
        if file and file.refusal:
            tables["missing"].append(which | {"reason": f"score {name!r}: {file.refusal}"})
        elif own.refusal:
            _refuse(pair, f"score {name!r}, for {pair_name(pair.trait.name, pair.exposure)}: {own.refusal}", tables)
        else:
            units.append(own.units)
            for table, rows in own.rows.items():
                tables[table] += [about | row for row in rows]
    tables["units"] += [which | max(units, key=lambda own: own["n_samples"])] if units else []


def add_sets(pair: PlannedScan, tested: sets.TestedSets, listed: "SetList", tables: Tables) -> Iterator[Row]:
    """Add what is said of a pair. The sets' own rows may be millions, and are returned to be made on demand."""
    if tested.refusal:
        _refuse(pair, f"{pair_name(pair.trait.name, pair.exposure)}: {tested.refusal}", tables)
        return iter(())
    tables["units"].append(which_pair(pair) | tested.units)
    tables["notes"] += [{"analysis": "sets", "note": note} for note in listed.notes]
    tables["notes"] += [{"analysis": "sets", "note": note, "level": "warning"} for note in listed.warnings]
    if (n_used := int(tested.numbers[:, sets.NUMBERS.index("n_variants")].sum())) < len(listed.variants):
        note = (
            f"the sets and masks use {n_used:,} of their {len(listed.variants):,} genotyped members; the others have "
            "no carrier, fail QC or are over `sets.maf`"
        )
        tables["notes"].append(which_pair(pair) | {"note": note})
    return _set_rows(which_pair(pair), tested.numbers, listed)


def _set_rows(which: dict[str, Any], numbers: Floats, listed: "SetList") -> Iterator[Row]:
    places = zip(listed.names, listed.masks, listed.chromosomes, listed.positions.tolist(), strict=True)
    for (name, mask, chromosome, position), own in zip(places, numbers.tolist(), strict=True):
        row = dict(zip(sets.NUMBERS, own, strict=True))
        row |= {"neg_log_10_p_value": row["p_value"] / -math.log(10), "note": sets.NOTES.get(int(row["note"]))}
        row |= {
            key: p_value_text(row[key]) if key[0] == "p" else int(row[key])
            for key in sets.NUMBERS
            if key[:2] in ("p_", "n_")
        }
        yield (
            which
            | row
            | {"set": name, "mask": mask, "chromosome": chromosome or None, "base_pair_location": position or None}
        )


def _refuse(pair: PlannedScan, reason: str, tables: Tables) -> None:
    """What a stratum lacks is no failure of the study."""
    if pair.stratum:
        tables["notes"].append(which_pair(pair) | {"note": reason, "level": "warning"})
    else:
        tables["missing"].append(which_pair(pair) | {"reason": reason})
