"""Finding a study's input files, and telling whether they have changed."""

import glob
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.io.genotypes import companion_files
from gxeflow.planning.keys import key_of


def find_files(patterns: Sequence[str], key: str) -> list[Path]:
    """Expand globs, numbers in names counting by value. A name that exists is never taken for a glob."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        literal = Path(pattern).expanduser()
        matches = [str(literal)] if literal.exists() else glob.glob(str(literal), recursive=True)  # noqa: PTH207
        if not matches:
            where = "" if literal.is_absolute() else f"; relative paths start at {Path.cwd()}"
            raise InputError(f"no such file, though `{key}` names it{where}", file=pattern)
        for path in map(Path, sorted(matches, key=_natural_order)):
            found.setdefault(path.resolve(), path)
    return list(found.values())


def genotype_key(path: Path) -> str:
    """By size and time, since reading terabytes at every start would cost more than the study."""
    if set("{}") & set(str(path)):
        raise InputError("its path may not contain braces, which Snakemake takes for wildcards", file=path)
    states = [(file, file.stat()) for file in companion_files(path)]
    return key_of([(str(file), state.st_size, state.st_mtime_ns) for file, state in states])


def table_key(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return key_of(str(path), hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from error


def _natural_order(name: str) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", name)]
