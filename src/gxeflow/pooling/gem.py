"""`gxeflow export`: scans as GEM writes them, and as METAGEM reads them."""

import logging
from collections.abc import Iterator
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Floats
from gxeflow.errors import InputError
from gxeflow.files.atomic import writing
from gxeflow.files.formatting import Field, Numbers, Texts, format_lines
from gxeflow.genotypes.variants import HUMAN
from gxeflow.pipeline.manifest import Manifest
from gxeflow.pooling.allele_order import in_order, read_order
from gxeflow.pooling.objections import gem_levels
from gxeflow.pooling.reading import batches, moved, numbers
from gxeflow.pooling.scans import DISPERSION, ERRORS, GEM_LABELS, GEM_SUFFIX, CohortScan, gem_names, scans_in
from gxeflow.threads import in_threads, planning_threads
from gxeflow.wording import counted

log = logging.getLogger(__name__)

FORMATS = ("gem",)
TESTS = {"p_marginal": "P_Value_Marginal", "p_value": "P_Value_Interaction", "p_joint": "P_Value_Joint"}


def export(
    results: str | PathLike[str],
    output: str | PathLike[str],
    *,
    format: Literal["gem"] = "gem",
    variants: str | PathLike[str] | None = None,
) -> list[Path]:
    """Write each of a study's scans in GEM's format, with main effects where the exposure is 0. Returns the files.

    Args:
        results: A study's output folder, or one of its scans' files.
        output: The folder to write. It may hold an earlier export, which is replaced.
        format: The program whose files these are to pass for.
        variants: A .bim, a .pvar or a table of variants, whose order of alleles the files follow.
    """
    if format not in FORMATS:
        raise InputError(f"cannot be {format!r}; the choices are {', '.join(FORMATS)}", file="format")
    scans = scans_in(source := Path(results).expanduser())
    if any(scan.is_gem for scan in scans):
        raise InputError("is in GEM's format already", file=source)
    cause = "has no main effect that can be moved to an exposure of 0, as with over two categories"
    if not (usable := [scan for scan in scans if scan.has_main_effect]):
        raise InputError(f"no scan can be exported: each {cause}", file=source)
    for scan in (scan for scan in scans if not scan.has_main_effect):
        log.warning("%s: is not exported: it %s", scan.path, cause)
    table = Path(variants).expanduser() if variants else None
    listed = read_order(table, usable[0].autosomes) if table else None
    manifest = Manifest(Path(output).expanduser(), [*(scan.path for scan in scans), *filter(None, [table])])
    names = [scan.path.name.removesuffix(".tsv.gz") + GEM_SUFFIX for scan in usable]
    manifest.refuse_strangers(["export"], names)
    with manifest.staging() as staging:
        found = in_threads(
            lambda at: list(_write(usable[at], staging / names[at], listed)), range(len(usable)), planning_threads()
        )
        for warning in dict.fromkeys(warning for own in found for warning in own):
            log.warning("%s", warning)
        manifest.publish("export", staging)
    return [manifest.folder / name for name in names]


def _write(scan: CohortScan, path: Path, listed: set[str] | None) -> Iterator[str]:
    """Write one scan, and yield any warnings. METAGEM takes no missing value, so such a row is left out."""
    with closing(batches(scan, scan.columns, block_bytes=1 << 20)) as parts:
        first = next(parts, None)
    if not first:
        raise InputError("has no variant that was tested", file=scan.path)
    # Tests that an earlier version made have columns with no values.
    known = {name for name in first.schema.names if first[name].null_count < len(first)}
    n_rows = n_written = n_listed = 0
    with writing(path), path.open("wb") as file:
        if "dispersion" in scan.details:
            file.write(f"{DISPERSION} {scan.details['dispersion']:.7g}\n".encode())
        file.write(("\t".join(map(_word, _columns(scan, first, known))) + "\n").encode())
        for as_scanned in batches(scan, scan.columns):
            rows, n_found = in_order(as_scanned, listed)
            n_listed += n_found
            fields = list(_columns(scan, rows, known).values())
            is_whole = np.logical_and.reduce([_is_given(one) for one in fields])
            file.write(
                format_lines([_as_texts(one) if isinstance(one, pa.Array) else one for one in fields], is_whole).data
            )
            n_rows, n_written = n_rows + len(rows), n_written + int(is_whole.sum())
    if not n_written:
        raise InputError(
            "its variants lack positions or alleles, which GEM's format needs; see the key `variants`", file=scan.path
        )
    if not n_listed:
        cause = "none of its variants is in `--variants`, by position and alleles; their assemblies may differ"
        raise InputError(cause, file=scan.path)
    if n_listed < n_written:
        yield f"{scan.path}: `--variants` lacks {counted(n_written - n_listed, 'variant')}, whose order is kept"
    if listed is None and not scan.details.get("reference_known"):
        yield (
            "the scans do not say which allele is REF, and METAGEM matches a variant only where the cohorts have the "
            "same effect allele; give every cohort's export the same `--variants`"
        )
    if n_written < n_rows:
        yield f"{scan.path}: {n_rows - n_written:,} variants lack a position, an allele or a number, and are left out"
    if scan.details.get("saddlepoint"):
        yield f"{scan.path}: its errors come from a saddlepoint, and stand for both the robust and the model's"
    elif scan.errors == "model":
        yield "the scans have only the model's errors, so run METAGEM with `--meta-option 1`"
    elif "model_se_g" not in known:
        yield "pooled scans and release 0.1.0's have only robust errors, so run METAGEM with `--meta-option 2`"
    if scan.levels and gem_levels(scan.levels) == [0, 1] and list(scan.levels) != ["0", "1"]:
        yield f"{scan.exposure} is 0 for {scan.levels[0]!r}, and 1 for {scan.levels[1]!r}"


def _columns(scan: CohortScan, rows: pa.RecordBatch, known: set[str]) -> dict[str, Field | pa.Array]:
    """Give the columns, in the order of GEM's `--output-style full`."""
    found: dict[str, Field | pa.Array] = {spelt: rows[name] for name, spelt in GEM_LABELS.items()}
    if scan.autosomes <= HUMAN:
        found["CHR"] = pc.replace_substring_regex(rows["chromosome"], "^25$", "26")  # MT, as PLINK numbers it
    found["POS"] = rows["base_pair_location"].cast(pa.int64(), safe=False).cast(pa.string())
    found |= {"N_Samples": _called(scan, rows), "AF": numbers(rows, "effect_allele_frequency")}
    for own, spelt in _strata(scan).items():
        if f"n_in_{own}" in known:
            found[f"N_{spelt}"], found[f"AF_{spelt}"] = (
                numbers(rows, f"n_in_{own}"),
                np.nan_to_num(numbers(rows, f"frequency_in_{own}")),
            )

    # GEM's prefix for each kind of errors that there is, with that of the columns which have them.
    kinds = {"robust_": ""} if scan.errors == "robust" or scan.details.get("saddlepoint") else {}
    kinds |= {"": "model_"} if "model_se_g" in known else {"": ""} if scan.errors == "model" else {}
    names, beta, beta_marginal = gem_names(scan.exposure), numbers(rows, "beta"), numbers(rows, "beta_marginal")
    errors, tests = dict[str, Field](), dict[str, Field | pa.Array]()
    found["Beta_Marginal"] = beta_marginal
    for prefix, kind in kinds.items():
        se_marginal, se_g, se, cov = (numbers(rows, kind + name) for name in ERRORS)
        beta_g, *at_zero = moved(numbers(rows, "beta_g"), se_g, beta, se, cov, -scan.centre)
        found[prefix + names["se_marginal"]] = se_marginal
        errors |= {
            prefix + names[name]: own for name, own in zip(ERRORS[1:], (at_zero[0], se, at_zero[1]), strict=True)
        }
        p_values = (
            _wald_tests(numbers(rows, "beta_g"), beta, beta_marginal, se_marginal, se_g, se, cov)
            if kind
            else map(rows.column, TESTS)
        )
        tests |= zip((prefix + name for name in TESTS.values()), p_values, strict=True)
    found |= {"Beta_G": beta_g, names["beta"]: beta, **errors, **tests}
    # Hard calls have none, and count as certain.
    return found | ({"INFO": np.nan_to_num(numbers(rows, "info"), nan=1)} if "info" in scan.columns else {})


def _called(scan: CohortScan, rows: pa.RecordBatch) -> Floats:
    """Count the samples with a call, as GEM does. A scan that lacks their number may have it for each stratum."""
    by_strata = [numbers(rows, f"n_in_{name}") for name in _strata(scan)]
    found = numbers(rows, "n_called")
    for counts in [*([np.sum(by_strata, 0)] if by_strata else []), numbers(rows, "n")]:
        found = np.where(np.isnan(found), counts, found)
    return found


def _wald_tests(
    beta_g: Floats, beta: Floats, marginal: Floats, se_marginal: Floats, se_g: Floats, se: Floats, cov: Floats
) -> Iterator[Numbers]:
    joint = ((beta_g * se) ** 2 - 2 * beta_g * beta * cov + (beta * se_g) ** 2) / ((se_g * se) ** 2 - cov**2)
    for log_p in (log_chi2_tails((marginal / se_marginal) ** 2, 1), log_chi2_tails((beta / se) ** 2, 1), -joint / 2):
        yield Numbers(log_p, are_log_p=True)


def _strata(scan: CohortScan) -> dict[str, str]:
    """Give each stratum's name here, with its name in GEM, which has the variables and then their values."""
    levels = list(zip(scan.levels or [], (f"{value:g}" for value in gem_levels(scan.levels or [])), strict=True))
    if not scan.is_binary:
        return {level: f"{scan.exposure}_{value}" for level, value in levels}
    classes = {"controls": 0, "cases": 1}.items()
    if not levels:
        return {name: f"{scan.trait}_{number}" for name, number in classes}
    return {
        f"{name}_{level}": f"{scan.trait}_{scan.exposure}_{number}_{value}"
        for name, number in classes
        for level, value in levels
    }


def _is_given(field: Field | pa.Array) -> np.ndarray:
    if isinstance(field, pa.Array):
        return field.is_valid().to_numpy(zero_copy_only=False)
    return np.isfinite(field.values if isinstance(field, Numbers) else field)  # type: ignore[arg-type]


def _word(text: str) -> str:
    return " ".join(text.splitlines()).replace("\t", " ")


def _as_texts(texts: pa.Array) -> Texts:
    """Prepare texts for writing. METAGEM knows no quotes, so a tab or a line's end becomes a space."""
    plain = pc.replace_substring_regex(texts.fill_null(""), r"[\t\r\n]", " ")
    offsets = np.frombuffer(plain.buffers()[1], np.int32)[plain.offset :][: len(plain) + 1].astype(np.int64)
    return Texts(np.frombuffer(plain.buffers()[2] or b"", np.uint8), offsets)
