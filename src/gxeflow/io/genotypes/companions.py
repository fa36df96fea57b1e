"""The files that stand beside a genotype file, with its samples and variants."""

import glob
from pathlib import Path

from gxeflow.errors import InputError


def bed_companions(path: Path) -> list[Path]:
    return [_beside(path, ".bim"), _beside(path, ".fam")]


def pgen_companions(path: Path) -> list[Path]:
    return [_beside(path, ".pvar", ".pvar.zst", ".bim"), _beside(path, ".psam", ".fam")]


def bgen_companions(path: Path) -> list[Path]:
    """The .sample file, if there is one. UK Biobank adds the number of samples to its name."""
    if (plain := path.with_suffix(".sample")).is_file():
        return [plain]
    found = sorted(path.parent.glob(f"{glob.escape(path.stem)}_s[0-9]*.sample"))
    if len(found) > 1:
        cause = f"{found[0].name} and {found[1].name} could each list its samples; name one {plain.name}"
        raise InputError(cause, file=path)
    return found


def _beside(path: Path, *suffixes: str) -> Path:
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"needs {path.with_suffix(suffixes[0]).name} beside it, which is missing", file=path)
