"""The one list of the files that gxeflow has written in a folder, for `run`, `meta`, `export` and `clean`.

A file is gxeflow's while it is listed and still holds what was written. No other is ever deleted or replaced. One that
is not listed stops the command. One that is listed but has been changed is given another name, and kept.
"""

import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from gxeflow.errors import InputError
from gxeflow.files.atomic import PARTIAL_SUFFIX, atomic_path, writing
from gxeflow.files.records import read_record, stored_as, write_record
from gxeflow.pipeline import earlier_folders
from gxeflow.pipeline.keys import KEY_PATTERN

log = logging.getLogger(__name__)

NAME = ".gxeflow.json"
_STAGING_PREFIX = ".gxeflow-"
_HALF_WRITTEN = re.compile(rf"\..+\.[0-9a-f]{{12}}{PARTIAL_SUFFIX}|{_STAGING_PREFIX}\w+{PARTIAL_SUFFIX}")
_KEYED = re.compile(rf"{KEY_PATTERN}(\.({KEY_PATTERN}|\d+-\d+|only))*\.(h5|json|gpus|done|file\d+)")


@dataclass(frozen=True)
class Entry:
    """A file as it was written. `maker` is the command or job that may replace it.

    The `checksum` tells it from another once copying has changed its time. A file that has a `home` was moved here
    from that place under the folder, and goes back when it is no longer a result.
    """

    maker: str
    size: int
    time: int
    checksum: int | None = None
    home: str | None = None


@stored_as("Manifest")
@dataclass(frozen=True)
class _Listed:
    files: dict[str, Entry]


class Incoming(NamedTuple):
    """A finished file that is to become a result. Its maker may know its `checksum`, and may want it back."""

    path: Path
    checksum: int | None = None
    returns: bool = False


def checksum(path: Path) -> int:
    found = 0
    with path.open("rb", buffering=0) as file:
        while part := file.read(1 << 20):
            found = crc32(part, found)
    return found


def set_aside(path: Path) -> None:
    """Give a file of the user's another name, where gxeflow must have this one."""
    kept = path.rename(path.with_name(f"kept-{path.stat().st_mtime_ns}-{path.name}"))
    log.warning("%s is not as gxeflow wrote it, and is kept as %s", path, kept.name)


class Manifest:
    """Files go by their names under `folder`. None of the command's `inputs` is ever moved."""

    def __init__(self, folder: Path, inputs: Iterable[Path] = ()) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError("is a file, and the output must be a folder", file=folder)
        self.folder, self.exists = folder, (folder / NAME).exists()
        self._inputs = {_identity(path) for path in inputs if path.exists()}
        if self.exists:
            self._files = read_record(folder / NAME, _Listed).files
        else:
            self._files = {name: self._entry(maker, folder / name) for name, maker in earlier_folders.results(folder)}

    def names(self, maker: str) -> list[str]:
        return [name for name, entry in self._files.items() if entry.maker == maker]

    def is_input(self, path: Path) -> bool:
        return path.exists() and _identity(path) in self._inputs

    def refuse_strangers(self, makers: Collection[str], names: Iterable[str]) -> None:
        """Raise if writing any of these files would replace an input, or a file that is none of these makers'."""
        for name in names:
            if self.is_input(path := self.folder / name):
                raise InputError("is an input, and a result would replace it; choose another `output`", file=path)
            is_listed = name in self._files and self._files[name].maker in (*makers, earlier_folders.ANY_MAKER)
            if path.exists() and not is_listed and (path.is_dir() or path.stat().st_size):  # or nothing would be lost
                whose = "is another command's result" if name in self._files else "is not a file that gxeflow wrote"
                raise InputError(
                    f"{whose}, and a result would replace it; move it, or choose another `output`", file=path
                )

    def is_intact(self, name: str) -> bool:
        entry, path = self._files[name], self.folder / name
        if not path.is_file() or (found := path.stat()).st_size != entry.size:
            return False
        if found.st_mtime_ns != entry.time and entry.checksum is not None and checksum(path) == entry.checksum:
            self._files[name] = entry = replace(entry, time=found.st_mtime_ns)
        return found.st_mtime_ns == entry.time

    def away_from_home(self) -> set[str]:
        """Give the homes of the intact files that have one."""
        return {entry.home for name, entry in list(self._files.items()) if entry.home and self.is_intact(name)}

    def take_stock(self, maker: str) -> bool:
        """Set aside those of a maker's files that have been changed, and say whether all were there and intact."""
        broken = [name for name in self.names(maker) if not self.is_intact(name)]
        with writing(self.folder):
            for name in broken:
                self._give_up(name)
        return not broken

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty folder in which to write results, so that all of them appear or none."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(PARTIAL_SUFFIX, _STAGING_PREFIX, self.folder)
        with scratch as folder:
            yield Path(folder)

    def publish(self, maker: str, staged: Path | None = None, more: Mapping[str, Incoming] | None = None) -> None:
        """Put the files in the folder `staged`, and any `more`, in the place of all the maker's earlier ones."""
        found = (path for path in staged.rglob("[!.]*") if path.is_file()) if staged else ()
        files = {str(path.relative_to(staged or "")): Incoming(path) for path in found} | dict(more or {})
        self.refuse_strangers([maker], files)
        staying = [name for name, one in files.items() if self._is_in_place(name, one)]
        arriving = {name: one for name, one in files.items() if name not in staying}
        with writing(self.folder):
            for name in {*self.names(maker), *(arriving.keys() & self._files.keys())}.difference(staying):
                self._give_up(name)
            for name, (path, known, returns) in arriving.items():
                home = str(path.relative_to(self.folder)) if returns else None
                self._files[name] = self._entry(maker, path, checksum(path) if known is None else known, home)
            # Listed first, so that a run which is killed now leaves no file of its own that the next would refuse.
            self.save()
            for name, one in arriving.items():
                _move(one.path, self.folder / name)
            for folder in sorted(self.folder.glob("strata/**/"), reverse=True):
                with suppress(OSError):  # it has files
                    folder.rmdir()

    def save(self) -> None:
        if self._files or self.exists:
            write_record(self.folder / NAME, _Listed(self._files))
            self.exists = True

    def _is_in_place(self, name: str, file: Incoming) -> bool:
        home = self._files[name].home if name in self._files else None
        return home is not None and self.folder / home == file.path and not file.path.exists() and self.is_intact(name)

    def _give_up(self, name: str) -> None:
        is_intact, home, path = self.is_intact(name), self._files.pop(name).home, self.folder / name
        if not path.exists() or self.is_input(path):
            return
        if not is_intact:
            set_aside(path)
        elif home and not (self.folder / home).exists():
            _move(path, self.folder / home)
        else:
            path.unlink()

    @staticmethod
    def _entry(maker: str, path: Path, known: int | None = None, home: str | None = None) -> Entry:
        found = path.stat()
        return Entry(maker, found.st_size, found.st_mtime_ns, known, home)

    def scratch_files(self, work: Path) -> Iterator[tuple[Path, bool]]:
        """Yield gxeflow's files that are no results, each with whether it is whole.

        They are too many to list, and are known by names that no other file has: those under `work` by their keys.
        """
        half_written = (path for path in self.folder.glob(".*") if _HALF_WRITTEN.fullmatch(path.name))
        yield from ((path, False) for path in half_written)
        for path in (*work.rglob("*"), *self.folder.glob("scan/.*"), *self.folder.glob("figures/.*")):
            is_whole = bool(_KEYED.fullmatch(path.name))
            if (is_whole or _HALF_WRITTEN.fullmatch(path.name)) and path.is_file() and not self.is_input(path):
                yield path, is_whole


def _identity(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_dev, found.st_ino


def _move(source: Path, target: Path) -> None:
    """`work/` may be on another disk, and then this copies."""
    with atomic_path(target) as partial:
        shutil.move(source, partial)
