"""Write a file under another name and rename it, so that no partial file is taken for a result."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gxeflow.errors import GxeflowError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure of the system as one to write `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise GxeflowError(f"{path}: could not be written: {cause}") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `path` if the block ends without an error."""
    # The name is unique because a job can outlive Snakemake and meet its own replacement.
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
