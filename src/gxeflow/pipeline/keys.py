"""Keys: the hashes that name intermediate files.

A key is taken from a frozen value, field by field, and nobody lists what goes into it. A job is given such a value and
can read nothing that the value does not name. So a changed input asks for another file, an unchanged one finds its
file, and none can be stale.
"""

import hashlib
import json
from dataclasses import dataclass, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from xxhash import xxh3_128

from gxeflow.bundle import PACKAGE
from gxeflow.errors import InputError
from gxeflow.files.records import fields_of

KEY_PATTERN = "[0-9a-f]{16}"
HASHED_UP_TO_BYTES = 1 << 26


def digest(*parts: Any) -> str:
    """Hash JSON values, NumPy arrays and dataclasses."""
    return hashlib.sha256(json.dumps(parts, default=_as_json).encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    if isinstance(value, Keyed):
        return value.key
    if is_dataclass(value):
        return [type(value).__name__, fields_of(value)]
    array = np.ascontiguousarray(value.astype(str) if value.dtype == object else value)
    # A biobank's plan hashes gigabytes of columns, which takes SHA-256 ten times as long.
    return [array.dtype.str, array.shape, xxh3_128(array.ravel().view(np.uint8).data).hexdigest()]


@cache
def code_digest() -> str:
    """Hash gxeflow's own source, which every job reads too. Any other version of it computes everything anew."""
    found = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        found.update(path.read_bytes())
    return found.hexdigest()[:16]


class Keyed:
    """The base of frozen dataclasses that have a key, and are equal if their keys are. Give them `eq=False`."""

    depends_on_code: ClassVar[bool] = True

    @cached_property
    def key(self) -> str:
        return digest(self.depends_on_code and code_digest(), type(self).__name__, fields_of(self))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class UserFile:
    """A file of the user's, in the state in which the run found it.

    Genotypes are `dated`: known by size and time, since reading terabytes would cost more than the study. Those files
    are hashed as well if they are small.
    """

    name: str
    state: str
    dated: bool = False

    @classmethod
    def of(cls, path: Path, *, dated: bool = False) -> "UserFile":
        try:
            found = path.stat()
            parts: list[Any] = [found.st_size, found.st_mtime_ns] if dated else []
            if not dated or found.st_size <= HASHED_UP_TO_BYTES:
                with path.open("rb") as file:
                    parts.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", file=path) from error
        return cls(str(path), digest(*parts), dated)

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def has_changed(self) -> bool:
        return UserFile.of(self.path, dated=self.dated) != self


@dataclass(frozen=True, eq=False)
class Settings(Keyed):
    """Some of the config's values, with the state of every file that they name."""

    values: dict[str, Any]
    files: tuple[UserFile, ...] = ()
