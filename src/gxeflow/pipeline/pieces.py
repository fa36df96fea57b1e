"""The one store of long jobs' work, which is kept in pieces as it is done.

A piece is found by what it is, whichever job made it: by the key of its subject, such as one trait's tests, and a
label, such as the key of a block. So a new trait, other hardware or a job that was cut short repeats none of them.

Snakemake cannot know which files such a job will need to write. The job's output is therefore a receipt, which lists
the files that hold its work, and which is withdrawn before a run if one of them is gone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np

from gxeflow.errors import GxeflowError
from gxeflow.files.hdf5 import create_file, load_arrays, open_file, provenance_of, store_arrays
from gxeflow.files.records import Record, read_record, stored_as
from gxeflow.pipeline.keys import Keyed, digest
from gxeflow.pipeline.paths import Paths

KIND = "pieces"
ONLY = "only"  # the label of a subject's one piece
Listing = dict[str, dict[str, Path]]  # files, by subject and label


class Subject(Keyed):
    """The base of what is stored in pieces. A subclass is a frozen dataclass of all that they are computed from."""

    folder: ClassVar[str]


def address(subject: Subject, label: str) -> str:
    """Give a piece's name within its file."""
    return f"{subject.key}.{label}"


class Pieces:
    """A file of one piece is named by its address. One of several is named by a hash, and lists their addresses."""

    def __init__(self, paths: Paths) -> None:
        self._root, self._listed = paths.pieces, dict[str, Listing]()

    def find(self, subject: Subject) -> Mapping[str, Path]:
        """Give the file of each stored piece, under its label. Other processes' later pieces are not seen."""
        if subject.folder not in self._listed:
            listing: Listing = {}
            for path in sorted((self._root / subject.folder).glob("[!.]*.h5")):
                _note(listing, path, [path.stem] if "." in path.stem else _addresses(path))
            self._listed.setdefault(subject.folder, listing)  # only once it is whole, since threads share it
        return self._listed[subject.folder].get(subject.key, {})

    @contextmanager
    def storing(
        self, pieces: Sequence[tuple[Subject, str]], provenance: Mapping[str, Any] | None = None
    ) -> Iterator[h5py.File]:
        """Yield one new file for pieces of one kind. To be `opened` singly, each must be written at its `address`."""
        addresses = [address(*piece) for piece in pieces]
        path = self._root / pieces[0][0].folder / f"{digest(addresses) if len(pieces) > 1 else addresses[0]}.h5"
        with create_file(path, KIND, provenance) as file:
            file["addresses"] = np.array(addresses, dtype="S")
            yield file
        _note(self._listed.get(path.parent.name, {}), path, addresses)

    def store(self, subject: Subject, label: str, record: Any, provenance: Mapping[str, Any]) -> None:
        """Store a dataclass of arrays as a piece in a file of its own."""
        with self.storing([(subject, label)], provenance) as file:
            store_arrays(file.create_group(address(subject, label)), record)

    @contextmanager
    def opened(self, subject: Subject, label: str) -> Iterator[Any]:
        """Yield a piece's dataset or group."""
        if label not in (files := self.find(subject)):
            raise GxeflowError(f"{self._root / subject.folder}: some of its files are gone; run the study again")
        with open_file(files[label], KIND) as file:
            yield file[address(subject, label)]

    def read(
        self, subject: Subject, label: str, kind: type[Record], *, lazily: bool = False
    ) -> tuple[Record, dict[str, Any]]:
        """Read a dataclass of arrays, and the provenance of its file."""
        with self.opened(subject, label) as group:
            return load_arrays(group, kind, lazily=lazily), provenance_of(group.file)


def _note(listing: Listing, path: Path, addresses: Iterable[str]) -> None:
    for key, _, label in (one.partition(".") for one in addresses):
        listing.setdefault(key, {})[label] = path


def _addresses(path: Path) -> list[str]:
    with open_file(path, KIND) as file:
        return file["addresses"][:].astype(str).tolist()


@stored_as("Receipt")
@dataclass(frozen=True)
class Receipt:
    """The files that hold a finished job's work, by their names under the output folder."""

    files: list[str]


def withdraw_broken_receipts(paths: Paths, is_present: Callable[[str], bool]) -> None:
    """Have a job run again if any of its work is gone."""
    for path in list(paths.receipts.glob("*/[!.]*.json")):
        if not all(map(is_present, read_record(path, Receipt).files)):
            path.unlink()
