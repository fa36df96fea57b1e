"""What is known of a cohort's scans before their rows are read: from gxeflow's metadata, or from GEM's header."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.errors import InputError
from gxeflow.files.opening import open_stream
from gxeflow.files.records import refuse_newer
from gxeflow.files.text.lines import decode
from gxeflow.files.text.words import to_number
from gxeflow.genotypes.variants import HUMAN

METADATA_SUFFIX, GEM_SUFFIX = "-meta.yaml", ".gem.tsv"
DISPERSION = "#dispersion:"
MOST_TITLE_LINES, LONGEST_HEADER = 20, 1 << 20
TEXTS = ("id", "chromosome", "effect_allele", "other_allele")
EFFECTS = ("beta_marginal", "beta_g", "beta")
ERRORS = ("se_marginal", "se_g", "standard_error", "cov_g_gxe")
NUMBERS = ("base_pair_location", "n", "effect_allele_frequency", *EFFECTS, *ERRORS)
OF_MAIN_EFFECT = ("beta_g", "se_g", "cov_g_gxe")
GEM_LABELS = {
    "id": "SNPID",
    "chromosome": "CHR",
    "base_pair_location": "POS",
    "other_allele": "Non_Effect_Allele",
    "effect_allele": "Effect_Allele",
    "n": "N_Samples",
    "effect_allele_frequency": "AF",
}


class Header(NamedTuple):
    """A file's header line. `n_lines` counts it and the lines above it, which may give GEM's `dispersion`."""

    names: list[str]
    separator: str
    n_lines: int
    dispersion: float | None


IN_TRAIT_UNITS = ("quantitative", "repeated")


@dataclass(frozen=True)
class CohortScan:
    """One file of tests. `columns` has its own name for each of gxeflow's that can be used.

    Its main effects are where the exposure is at `centre`. `contrast` names one level of several. What GEM's files do
    not say is None, until `matching.py` has worked it out from their rows. The file's interactions are for `unit` of
    the exposure. `checksums` are those of the file and of any that were pooled into it. `other_parts` are the
    cohort's further files, if it has one for each chromosome.
    """

    cohort: str
    path: Path
    header: Header
    columns: Mapping[str, str]
    trait: str | None
    exposure: str
    errors: str
    is_gem: bool = False
    contrast: str | None = None
    levels: Sequence[str] | None = None
    centre: float = 0
    mean: float | None = None
    sd: float | None = None
    n_samples: int | None = None
    n_cases: int | None = None
    is_binary: bool | None = None
    assembly: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    autosomes: int = HUMAN
    unit: float = 1
    checksums: Sequence[str] = ()
    other_parts: Sequence["CohortScan"] = ()

    @property
    def parts(self) -> list["CohortScan"]:
        return [self, *self.other_parts]

    @property
    def compared(self) -> str | None:
        """The contrast as a study's tables name it."""
        return self.contrast and f"{self.contrast} vs {(self.levels or [''])[0]}"

    @property
    def trait_type(self) -> str | None:
        """Its type in `trait_types`, where that is known. GEM and older scans have only two."""
        plain = None if self.is_binary is None else "binary" if self.is_binary else "quantitative"
        return self.details.get("trait_type") or plain

    @property
    def is_unitless(self) -> bool:
        """Whether its effects are log ratios, or on a latent scale."""
        return self.trait_type not in (None, *IN_TRAIT_UNITS)

    @property
    def has_main_effect(self) -> bool:
        return all(name in self.columns for name in OF_MAIN_EFFECT)


def gem_names(exposure: str) -> dict[str, str]:
    """GEM's names for the effects and the model's errors. Those of sandwich errors have `robust_` before them."""
    term = f"G-{exposure}"
    effects = {"beta_marginal": "Beta_Marginal", "beta_g": "Beta_G", "beta": f"Beta_{term}"}
    errors = "SE_Beta_Marginal", "SE_Beta_G", f"SE_Beta_{term}", f"Cov_Beta_G_{term}"
    return effects | dict(zip(ERRORS, errors, strict=True))


def read_header(path: Path, name: str) -> Header | None:
    """The first line that has a column of this name."""
    dispersion = None
    with open_stream(path) as stream:
        for number in range(1, MOST_TITLE_LINES + 2):
            line = decode(stream.readline(LONGEST_HEADER)).removeprefix("\ufeff").partition("\r")[0].rstrip("\n")
            if line.startswith(DISPERSION):
                dispersion = to_number(line.removeprefix(DISPERSION).strip())
            for separator in "\t,; ":
                names = [
                    cell.strip() for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator), [])
                ]
                if len(names) > 1 and name.casefold() in map(str.casefold, names):
                    return Header(names, separator, number, dispersion)
    return None


def scans_in(path: Path) -> list[CohortScan]:
    """The scans in a study's output folder, in one of its scans' files, or in a file that GEM wrote."""
    if not path.is_dir():
        own = Path(f"{path}{METADATA_SUFFIX}")
        return [_of_gxeflow(own, str(path))] if own.is_file() else list(_of_gem(path))
    described = sorted(path.glob(f"scan/*{METADATA_SUFFIX}")) or sorted(path.glob(f"*{METADATA_SUFFIX}"))
    if not described:
        raise InputError("holds no scan; name a study's output folder, or a file that GEM wrote", file=path)
    return [_of_gxeflow(own, str(path)) for own in described]


def _of_gxeflow(described: Path, cohort: str) -> CohortScan:
    path = described.with_name(described.name.removesuffix(METADATA_SUFFIX))
    try:
        about = read_metadata(described)
        own, samples = about["interaction"], about["samples"][0]
        if own is None:
            raise InputError(
                "is of a scan with no exposure, so it has no interaction to pool or export", file=described
            )
        refuse_newer(described, own["format_version"])
        levels, centre = list(map(str, own["exposure_levels"])), float(own["exposure_centre"])
        contrast = str(own["term"]).removeprefix(f"{own['exposure']}=") if len(levels) > 2 else None
        stated = str(about["trait_description"][0]), str(own["exposure"]), str(own["errors"]), False, contrast, levels
        exposure = centre, centre, float(own["exposure_sd"])
        sizes = int(samples["sample_size"]), samples.get("case_count"), bool(samples["case_control_study"])
        autosomes, checksums = int(own.get("autosomes", HUMAN)), [about["data_file_md5sum"], *own.get("sources", ())]
    except InputError:
        raise
    except (yaml.YAMLError, AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        cause = f"is not a scan's metadata as gxeflow writes it ({type(error).__name__}: {str(error).splitlines()[0]})"
        raise InputError(cause, file=described) from error
    header = read_header(path, "beta")
    for name in (name for name in (*TEXTS, *NUMBERS) if not header or name not in header.names):
        raise InputError(f"has no column {name!r}, so it is not as gxeflow wrote it", file=path)
    assert header is not None
    # With several contrasts, the main effect could be moved only with their covariances, which are not written.
    is_movable = contrast is None and own.get("main_effect") is not None
    columns = {name: name for name in header.names if is_movable or name not in OF_MAIN_EFFECT}
    assembly = None if about.get("genome_assembly") in (None, "NR") else str(about["genome_assembly"])
    found = CohortScan(
        cohort, path, header, columns, *stated, *exposure, *sizes, assembly, own, autosomes, 1, checksums
    )
    return _in_its_own_numbers(found)


def _in_its_own_numbers(scan: CohortScan) -> CohortScan:
    """Restate a scan in the units of its exposure's two numeric levels.

    Two numbers that `tables.categorical` has made labels are 0 and 1 in the model, but not in another cohort's.
    """
    values = [to_number(level) for level in scan.levels or ()]
    if len(values) != 2 or values[0] is None or values[1] is None or values[0] == values[1] or scan.sd is None:
        return scan
    (first, second), centre = (values[0], values[1]), scan.centre
    # The variance of two values follows from their mean, and so tells which two the model had.
    as_labels, as_numbers = (
        abs((centre - low) * (high - centre) - scan.sd**2) for low, high in ((0, 1), (first, second))
    )
    if first < second and as_numbers <= as_labels:
        return scan
    unit, levels = second - first, sorted(scan.levels or (), key=float)
    centre = first + unit * centre
    return replace(scan, levels=levels, centre=centre, mean=centre, sd=abs(unit) * scan.sd, unit=unit)


def _of_gem(path: Path) -> Iterator[CohortScan]:
    """Yield a scan for each exposure in GEM's output.

    With several, the main effect depends on them all, and is left out.
    """
    if (header := read_header(path, "SNPID")) is None:
        cause = f"is neither GEM's output, which has a column SNPID, nor a scan with its {METADATA_SUFFIX} beside it"
        raise InputError(cause, file=path)
    own = {name.casefold(): name for name in header.names}
    if len(own) < len(header.names):
        raise InputError("has two columns of one name", file=path, place=f"line {header.n_lines}")
    matches = (re.fullmatch(r"(?i)(?:robust_)?Beta_G[-.](.+)", name) for name in header.names)
    exposures = list(dict.fromkeys(found[1] for found in matches if found))
    if not exposures:
        raise InputError("has no column Beta_G-EXPOSURE; GEM writes one from version 1.3", file=path)
    own |= {name.replace("_g.", "_g-"): spelt for name, spelt in own.items()}  # as R saves a table
    for exposure in exposures:
        wanted = GEM_LABELS | gem_names(exposure) | {"rsid": "RSID", "info": "INFO", "n_called": GEM_LABELS["n"]}
        errors = "robust" if f"robust_{wanted['standard_error']}".casefold() in own else "model"
        wanted |= {f"model_{name}": wanted[name] for name in ERRORS}
        if errors == "robust":
            # METAGEM pools by each kind of errors, so its files have a set of effects for each.
            has_own_effects = any(f"robust_{wanted[name]}".casefold() in own for name in EFFECTS)
            wanted |= {name: f"robust_{wanted[name]}" for name in (*ERRORS, *(EFFECTS if has_own_effects else ()))}
        columns = {name: own[spelt.casefold()] for name, spelt in wanted.items() if spelt.casefold() in own}
        for name in (name for name in (*TEXTS, *NUMBERS) if name not in (*columns, *OF_MAIN_EFFECT)):
            raise InputError(f"has no column {wanted[name]}", file=path, place=f"line {header.n_lines}")
        if len(exposures) > 1 or not set(OF_MAIN_EFFECT) <= columns.keys():
            columns = {
                name: spelt for name, spelt in columns.items() if name.removeprefix("model_") not in OF_MAIN_EFFECT
            }
        trait, strata = _strata(header.names, exposures, exposure)
        levels = sorted({level for level, _ in strata.values() if level is not None}, key=float)
        if path.name.endswith(suffix := f".{exposure}{GEM_SUFFIX}"):  # as `export` names it
            trait = trait or path.name.removesuffix(suffix)
        is_binary = any(is_case is not None for _, is_case in strata.values()) if strata else None
        if is_binary is None and header.dispersion not in (None, 1):
            is_binary = False
        about: dict[str, Any] = {"levels": levels or None, "is_binary": is_binary, "details": {"strata": strata}}
        yield CohortScan(
            str(path), path, header, columns | {name: name for name in strata}, trait, exposure, errors, True, **about
        )


def _strata(
    names: Sequence[str], exposures: Sequence[str], exposure: str
) -> tuple[str | None, dict[str, tuple[str | None, bool | None]]]:
    """A binary trait's name; and for each column that counts samples, their level and whether they are cases.

    GEM calls it N_, the names of a binary trait and of the exposures with few values, and then the value of each.
    """
    trait, strata, value = None, dict[str, tuple[str | None, bool | None]](), r"(-?[\d.]+)"
    for name in names if len(exposures) == 1 else ():
        if found := re.fullmatch(rf"N_{re.escape(exposure)}_{value}", name):
            strata[name] = found[1], None
        elif found := re.fullmatch(rf"N_(.+)_{re.escape(exposure)}_([01])_{value}", name):
            trait, strata[name] = found[1], (found[3], found[2] == "1")
        elif found := re.fullmatch(r"N_(.+)_([01])", name):
            trait, strata[name] = found[1], (None, found[2] == "1")
    return trait, strata
