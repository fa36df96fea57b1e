"""Pooling the cohorts' tables of scores, and the burden tests of their sets, with fixed effects."""

import filecmp
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gxeflow.analyses import units
from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.statistics import log_chi2_tails, widened_error
from gxeflow.errors import InputError
from gxeflow.files.records import read_record
from gxeflow.files.tsv import Row, p_value_text
from gxeflow.pipeline import verdicts
from gxeflow.pipeline.output_folder import Provenance
from gxeflow.pipeline.paths import Paths
from gxeflow.pipeline.results import Tables
from gxeflow.pooling.objections import MOST_SD_RATIO, unlike_spreads
from gxeflow.pooling.own_findings import read_own_table
from gxeflow.pooling.weighting import log_heterogeneity, pooled_effect, pooled_moments
from gxeflow.wording import Verdict, pair_name

PAIR = ["trait", "exposure"]
_POOLED = ("p_value", "neg_log_10_p_value", "n_cohorts", "direction", "p_heterogeneity")
COLUMNS = {
    "scores": (
        *PAIR,
        "score",
        "contrast",
        "n_samples",
        "beta_score",
        "se_score",
        "beta",
        "standard_error",
        *_POOLED,
        "verdict",
        "cohort_verdicts",
    ),
    "sets": (
        *PAIR,
        "set",
        "mask",
        "n_carriers",
        "beta_burden",
        "se_burden",
        "p_burden",
        *_POOLED,
        "chromosome",
        "base_pair_location",
    ),
    "units": units.COLUMNS,
}
# The texts that name a test or go with it, and the numbers that are read.
_READ = {
    "scores": (
        [*PAIR, "score", "contrast"],
        ["verdict"],
        ["n_samples", "beta_score", "se_score", "beta", "standard_error"],
    ),
    "sets": (
        [*PAIR, "set", "mask"],
        ["chromosome", "base_pair_location"],
        ["n_carriers", "beta_burden", "se_burden", "p_burden"],
    ),
}
_SIZES = ["trait_sd", "exposure_mean", "exposure_sd"]
MOST_SIZE_RATIO = 2
Units = Mapping[tuple[str, str], Mapping[Any, Any]]


def has_tables(folder: Path) -> bool:
    return Paths(folder).table("units").is_file()


def pool_tables(folders: Mapping[str, Path], options: Mapping[str, Any], notes: list[str]) -> Tables:
    """Pool what two or more of the cohorts' output folders have. `notes` gets what only some have."""
    found: Tables = {"units": [], "notes": []}
    for analysis, (keys, texts, numbers) in _READ.items():
        paths = {
            name: path
            for name, own in folders.items()
            if (path := Paths(own).table(analysis)).is_file() and has_tables(own)
        }
        if len(paths) < 2:
            notes += [f"the {analysis} are not pooled, since only {name} has any" for name in paths]
            continue
        notes += [f"{name} has no {analysis} to pool" for name in folders if name not in paths]
        described = {name: _units(analysis, path.parent) for name, path in paths.items()}
        _refuse_unlike(analysis, paths, described, options)
        doubts = _unlike_scores(paths) if analysis == "scores" else _unlike_masks(paths)
        found["notes"] += [{"analysis": analysis, "note": doubt, "level": "warning"} for doubt in doubts]
        frames = (
            read_own_table(path, [*keys, *texts, *numbers], numbers).assign(cohort=list(folders).index(name))
            for name, path in paths.items()
        )
        table = pd.concat(frames).dropna(subset=numbers)
        table["test"] = table.groupby(keys, sort=False).ngroup()
        for row in table[table.duplicated(["test", "cohort"])].head(1).to_dict("records"):
            raise InputError(f"has {row[keys[2]]!r} twice for one pair", file=paths[list(folders)[row["cohort"]]])
        is_shared = table.groupby("test").cohort.transform("size") > 1
        if count := int((~is_shared).sum()):
            notes.append(f"{count:,} tests of {analysis} are not pooled, since only one cohort has each")
        table = table[is_shared].sort_values("test", kind="stable")
        rows = list((_scores if analysis == "scores" else _sets)(table, len(folders))) if len(table) else []
        found[analysis] = verdicts.of_scores(rows) if analysis == "scores" else rows
        for pair in dict.fromkeys((row["trait"], row["exposure"]) for row in rows):
            found["units"].append(_pooled_units([own[pair] for own in described.values() if pair in own]))
    return {name: rows for name, rows in found.items() if rows}


def _units(analysis: str, folder: Path) -> Units:
    rows = read_own_table(Paths(folder).table("units"), units.COLUMNS, ["n_samples", *_SIZES]).to_dict("records")
    return {(row["trait"], row["exposure"]): row for row in rows if row["analysis"] == analysis}


def _pooled_units(rows: Sequence[Mapping[Any, Any]]) -> Row:
    """Give those of all the cohorts' samples, so that a pooled folder can be pooled in turn."""
    sizes, noises, means, sds = np.array([[own[name] for name in ("n_samples", *_SIZES)] for own in rows]).T
    pooled = np.sqrt(np.average(noises**2, weights=sizes)), *pooled_moments(sizes, means, sds, ddof=0)
    return {**rows[0], "n_samples": int(sizes.sum()), **dict(zip(_SIZES, pooled, strict=True))}


def _unlike_scores(paths: Mapping[str, Path]) -> Iterator[str]:
    """Tests are matched by their names, which two studies may have given to different things."""
    studies = [path for path in paths.values() if Paths(path.parent).provenance.exists()]
    if studies:
        table = pd.concat(read_own_table(path, ["score", "n_variants"], ["n_variants"]) for path in studies)
        for score, least, most in table.groupby("score").n_variants.agg(["min", "max"]).itertuples():
            if most > MOST_SIZE_RATIO * least:
                yield f"score {score!r} has from {least:,.0f} to {most:,.0f} variants, so it may not be one score"


def _unlike_masks(paths: Mapping[str, Path]) -> Iterator[str]:
    records = {name: Paths(path.parent).provenance for name, path in paths.items()}
    options = {name: read_record(own, Provenance).config["sets"] for name, own in records.items() if own.exists()}
    for (first, one), (second, other) in pairwise(options.items()):
        if one["maf"] != other["maf"]:
            yield f"the sets of {first} and {second} have another `sets.maf`: {one['maf']:g} and {other['maf']:g}"
        for mask in (mask for mask, own in one["masks"].items() if set(other["masks"].get(mask, own)) != set(own)):
            yield f"the mask {mask!r} has other annotations in {first} than in {second}"


def _refuse_unlike(
    analysis: str, paths: Mapping[str, Path], described: Mapping[str, Units], options: Mapping[str, Any]
) -> None:
    for first, second in combinations(paths, 2):
        for pair in (pair for pair in described[first] if pair in described[second]):
            is_same = filecmp.cmp(paths[first], paths[second], shallow=False)
            causes = (
                ["their files are the same"]
                if is_same
                else _objections(described[first][pair], described[second][pair], options)
            )
            for cause in causes:
                raise InputError(
                    f"the {analysis} of {first} and {second} cannot be pooled: {cause}", place=pair_name(*pair)
                )


def _objections(one: Mapping[Any, Any], other: Mapping[Any, Any], options: Mapping[str, Any]) -> Iterator[str]:
    if one["trait_type"] != other["trait_type"]:
        yield f"the trait is {one['trait_type']} in one, and {other['trait_type']} in the other"
    first, second = (own["levels"].split(units.BETWEEN_LEVELS) for own in (one, other))
    if first[0] != second[0] or set(first) != set(second):
        coded = " and ".join("as a number" if own == ["NA"] else f"as [{', '.join(own)}]" for own in (first, second))
        yield f"the exposure is coded differently, {coded}; `tables.reference` chooses which level comes first"
    if not options["same_units"]:
        noises, means, sds = np.array([[own[name] for name in _SIZES] for own in (one, other)]).T
        if noises.max() > MOST_SD_RATIO * noises.min():
            spelt = " and ".join(f"{one:.3g}" for one in noises)
            yield f"the trait's noise is {spelt}, so it seems to be in other units; `--same-units` overrules this"
        yield from unlike_spreads(means, sds)


def _pooled(
    table: pd.DataFrame, beta: pd.Series, se: pd.Series, n_cohorts: int
) -> Iterator[tuple[dict[Any, Any], float, float]]:
    """Yield each test's first row with its pooled cells, and its pooled effect and error."""
    starts, effects, errors = np.flatnonzero(np.diff(table.test, prepend=-1)), beta.to_numpy(), se.to_numpy()
    (mean, error), sizes = pooled_effect(effects, errors, starts), np.diff(starts, append=len(table))
    signs = np.full((len(starts), n_cohorts), "?")
    signs[np.repeat(np.arange(len(starts)), sizes), table.cohort] = np.where(effects < 0, "-", "+")
    tails = log_chi2_tails((mean / error) ** 2, 1), log_heterogeneity(effects, errors, starts)
    for at, (row, log_p, log_q) in enumerate(zip(table.iloc[starts].to_dict("records"), *tails, strict=True)):
        cells = {"n_cohorts": int(sizes[at]), "direction": "".join(signs[at]), "p_heterogeneity": p_value_text(log_q)}
        yield row | cells | p_value_cells(log_p), mean[at], error[at]


def _scores(table: pd.DataFrame, n_cohorts: int) -> Iterator[Row]:
    mains, by_test = _pooled(table, table.beta_score, table.se_score, n_cohorts), table.groupby("test")
    for (row, beta, se), (_, main, se_main), (_, own) in zip(
        _pooled(table, table.beta, table.standard_error, n_cohorts), mains, by_test, strict=True
    ):
        # A rival that explains it in any cohort stands. If none could test the rivals, nothing has confirmed it.
        given = [one for one in reversed(Verdict) if one != Verdict.NONE and one in set(own.verdict)]
        row |= {"verdict": given[0] if given else Verdict.WEAKENED, "cohort_verdicts": "; ".join(own.verdict)}
        yield row | {
            "n_samples": int(own.n_samples.sum()),
            "beta_score": main,
            "se_score": se_main,
            "beta": beta,
            "standard_error": se,
        }


def _sets(table: pd.DataFrame, n_cohorts: int) -> Iterator[Row]:
    """Each error is widened to agree with its p-value, which allows for skew and for few cases."""
    errors = widened_error(
        table.beta_burden.to_numpy(), table.se_burden.to_numpy(), np.log(table.p_burden.to_numpy().clip(1e-320))
    )
    errors = np.where(table.p_burden > 1e-300, errors, table.se_burden)
    carriers = table.groupby("test").n_carriers.sum().astype(int)
    for (row, beta, se), count in zip(
        _pooled(table, table.beta_burden, pd.Series(errors), n_cohorts), carriers, strict=True
    ):
        yield row | {"n_carriers": count, "beta_burden": beta, "se_burden": se, "p_burden": row["p_value"]}
