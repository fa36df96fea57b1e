"""The metadata beside a scan's file, in GWAS-SSF's schema.

That schema allows no keys of one's own. What a meta-analysis needs is therefore YAML within its text `author_notes`.
"""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from gxeflow import __version__
from gxeflow.analyses.scan.gwas_ssf import Conformity
from gxeflow.files.atomic import write_text
from gxeflow.files.opening import reading
from gxeflow.files.records import FORMAT_VERSION
from gxeflow.genotypes.variants import HUMAN

NOT_REPORTED = "NR"
FEWEST_IN_CATALOG = 100_000  # variants


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def write_metadata(data: Path, name: str, own: Mapping[str, Any], path: Path, rows: Conformity) -> None:
    """Describe the file `data`, which is published under `name`, by what every scan has and by its `own` entries."""
    with data.open("rb") as written:
        checksum = hashlib.file_digest(written, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    notes: dict[str, Any] = {"note": "beta, standard_error and p_value are those of the variant.", "interaction": None}
    if interaction := own["interaction"]:
        notes["note"] = f"beta, standard_error and p_value are those of the interaction with {interaction['term']}."
        notes["interaction"] = {
            "format_version": FORMAT_VERSION,
            "main_effect": "beta_g and se_g, where the exposure is at exposure_centre",
            "covariance": "cov_g_gxe, of beta_g and beta",
            **interaction,
        }
    about = {
        "data_file_name": name,
        "data_file_md5sum": checksum,
        "file_type": "non-GWAS-SSF" if rows.warnings() else "GWAS-SSF v1.0",
        "date_metadata_last_modified": datetime.now(UTC).date(),
        "coordinate_system": "1-based",
        "analysis_software": f"gxeflow {__version__}",
        "is_harmonised": False,
        "is_sorted": not rows.warnings(),
        "genotyping_technology": [NOT_REPORTED],
        **{key: value for key, value in own.items() if key != "interaction"},
        "samples": [{"sample_ancestry_category": [NOT_REPORTED], **one} for one in own["samples"]],
        "author_notes": yaml.safe_dump(notes, sort_keys=False, allow_unicode=True),
    }
    write_text(path, yaml.dump(about, Dumper=_Dumper, sort_keys=False, allow_unicode=True))


def catalog_notes(assembly: str, rows: Conformity) -> list[str]:
    """Say what the GWAS Catalog asks of a valid file beyond its format, if this one lacks any of it."""
    wanted = []
    if assembly == NOT_REPORTED:
        wanted.append("a `genome_assembly` in its metadata, which `scan.genome_assembly` fills in")
    if (lacking := sorted(set(range(1, HUMAN + 1)) - rows.chromosomes)) and rows.chromosomes != {HUMAN + 1}:
        wanted.append(f"every autosome, and this lacks {', '.join(map(str, lacking))}")
    if rows.n_rows < FEWEST_IN_CATALOG:
        wanted.append(f"{FEWEST_IN_CATALOG:,} variants or more")
    return [f"to take a scan, the GWAS Catalog needs {'; '.join(wanted)}"] if wanted and not rows.warnings() else []


def read_metadata(path: Path) -> dict[str, Any]:
    """Read a scan's metadata, with `interaction` as a key of its own, which is how format version 1 stores it."""
    with reading(path):
        about = yaml.safe_load(path.read_bytes())
    return (
        about
        if "interaction" in about
        else about | {"interaction": yaml.safe_load(about["author_notes"])["interaction"]}
    )
