"""Matrices, data frames and vectors from R data files (.RData, .rda and .rds), read as a stream.

R writes columns one after another, but writes their number and names last. So one pass finds the shape and a
second reads the values. Only unusual contents need R, which then saves them again in a plain form.
"""

import gzip
import mmap
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.matrix import RUN_VALUES, Matrix, Runs, check_declared_shape
from gxeflow.files.opening import file_stem, open_stream, reading
from gxeflow.files.rdata.parser import (
    DTYPES,
    ENVIRONMENT,
    INTEGER,
    LIST,
    RAW,
    REAL,
    S4,
    STRING,
    UNKNOWN_COMPACT,
    NeedsR,
    RObject,
    XdrStream,
    parse_file,
)
from gxeflow.files.text.words import number_as_text

MAX_LOADED_LENGTH = 100_000_000
_INTEGER_NA, _INTEGER64_NA = -(2**31), -(2**63)

# Descriptors of temporary files, kept while this process lives. They have no names, so a kill leaves nothing.
_COPIES: dict[tuple[Path, int, int], int] = {}
_FROM_SPSS = "haven_labelled_spss"  # a class that declares its own missing values


@contextmanager
def open_r_file(path: Path) -> Iterator["RFile"]:
    with ExitStack() as stack:
        yield RFile(path, stack)


class RFile:
    """An open R data file, from which vectors are fetched.

    Fetching is quickest in the file's order, as going back restarts the decompression.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack = path, stack
        self._stream = self._open()
        self.lists: dict[str, RObject] = {}  # those whose members `objects` gives

    def objects(self, *, vectors_serve: bool = True) -> dict[str, RObject]:
        """Parse the file. Members of a plain list count as objects too, named `list$member`.

        Where only R can get at the data, this and every later opening of the file read R's plain copy of it.
        """
        try:
            found = self._parse()
            if not _has_copy(self._path):
                _refuse_hidden_data(found, vectors_serve)
            return found
        except NeedsR as reason:
            _make_copy(self._path, str(reason))
        self._stream = self._open()
        return self._parse()

    def _open(self) -> XdrStream:
        opener = _open_copy if _has_copy(self._path) else open_stream
        return XdrStream(self._stack.enter_context(opener(self._path)), self._path)

    def _parse(self) -> dict[str, RObject]:
        found: dict[str, RObject] = {}
        for name, saved in parse_file(self._stream).items():
            if saved.kind == LIST and not saved.strings("class") and saved.length:
                self.lists[name], members = saved, saved.strings("names")
                members = members if len(members) == saved.length else list(map(str, range(1, saved.length + 1)))
                found |= {f"{name}${member}": value for member, value in zip(members, saved.values, strict=True)}
            elif not name.startswith(".") or name == self._stream.path.stem:  # such as .Random.seed
                found[name] = saved
        return found

    def numbers(self, vector: RObject, start: int = 0, stop: int | None = None) -> NDArray[np.float64]:
        """Read entries of a numeric vector, with NaN for NA."""
        stored = self._stored(vector, start, vector.length if stop is None else stop)
        if vector.kind == REAL and vector.inherits("integer64"):
            return np.where(stored.view(">i8") == _INTEGER64_NA, np.nan, stored.view(">i8"))
        values = stored.astype(np.float64)
        # R's NA is a signalling NaN, which would raise warnings in later arithmetic.
        values[np.isnan(values) if vector.kind == REAL else stored == _INTEGER_NA] = np.nan
        if vector.inherits(_FROM_SPSS):
            if (codes := vector.attributes.get("na_values")) is not None:
                values[np.isin(values, self.numbers(codes))] = np.nan
            if (bounds := vector.attributes.get("na_range")) is not None and bounds.length == 2:
                low, high = self.numbers(bounds)
                values[(low <= values) & (values <= high)] = np.nan
        return values

    def value_labels(self, vector: RObject) -> dict[float, str]:
        """The labels that haven keeps for some of a vector's numbers."""
        labelled = vector.attributes.get("labels")
        if labelled is None or not labelled.is_numeric or "names" not in labelled.attributes:
            return {}
        return dict(zip(self.numbers(labelled).tolist(), self.texts(labelled.attributes["names"]), strict=False))

    def texts(self, vector: RObject) -> list[str]:
        """Read any vector as text, with the empty string for NA."""
        self._check_length(vector.length)
        if vector.numbers_behind is not None:
            return self.texts(vector.numbers_behind)
        if vector.kind == STRING:
            if vector.values is None:
                self._stream.seek(vector.offset)
            texts = [self._stream.string() for _ in range(vector.length)] if vector.values is None else vector.values
            declared = vector.attributes.get("na_values") if vector.inherits(_FROM_SPSS) else None
            missing = set(self.texts(declared)) if declared is not None else ()
            return ["" if text in missing else text for text in texts]
        if vector.is_text:
            codes = np.nan_to_num(self.numbers(vector)).astype(np.int64)
            levels = ["", *self.texts(vector.attributes.get("levels", RObject(STRING, values=[])))]
            if len(codes) and not 0 <= codes.min() <= codes.max() < len(levels):
                raise self._stream.damaged("a factor has a code without a level")
            return [levels[code] for code in codes.tolist()]
        if not vector.is_numeric:
            raise InputError(f"names or IDs were expected, but found: {vector.summary}", file=self._stream.path)
        if vector.kind == REAL and vector.inherits("integer64"):
            whole = self._stored(vector, 0, vector.length).view(">i8").tolist()
            return ["" if number == _INTEGER64_NA else str(number) for number in whole]
        return [number_as_text(number) for number in self.numbers(vector).tolist()]

    def labels(self, names: RObject | None, length: int) -> list[str] | None:
        """The names of `length` rows or columns, if there are any."""
        # A data frame without row names keeps c(NA, -rows) in their place.
        if names is None or (names.kind == INTEGER and names.length == 2 and names.values[0] == _INTEGER_NA):
            return None
        if names.length != length:
            raise self._stream.damaged(f"{length} rows or columns have {names.length} names")
        return self.texts(names)

    def _stored(self, vector: RObject, start: int, stop: int) -> NDArray[Any]:
        if isinstance(vector.values, range):
            self._check_length(stop - start)
            part = vector.values[start:stop]
            return np.arange(part.start, part.stop, part.step)
        if vector.values is not None:
            return vector.values[start:stop]
        self._stream.seek(vector.offset + start * DTYPES[vector.kind].itemsize)
        return self._stream.array(vector.kind, stop - start)

    def _check_length(self, length: int) -> None:
        if length > MAX_LOADED_LENGTH:
            cause = f"a vector has {length:,} entries; the limit is {MAX_LOADED_LENGTH:,}"
            raise InputError(cause, file=self._stream.path)


# Choosing an object, and reading it as a matrix


def only_object(objects: dict[str, RObject], candidates: list[str], kind: str, path: Path) -> str:
    if len(candidates) > 1:
        listed = list_objects({name: objects[name] for name in candidates})
        raise InputError(f"holds several objects that could be meant: {listed}; save just one", file=path)
    if not candidates:
        raise InputError(f"holds no {kind}, only: {list_objects(objects)}", file=path)
    return candidates[0]


def list_objects(objects: dict[str, RObject]) -> str:
    return ", ".join(f"{name} ({found.summary})" for name, found in list(objects.items())[:10]) or "nothing"


def is_plain_column(column: RObject) -> bool:
    return (column.is_numeric or column.is_text) and column.shape[1:] in ((), (1,))


def holds_numbers(column: RObject) -> bool:
    return column.is_numeric and is_plain_column(column)


def frame_rows(frame: RObject, path: Path) -> int:
    """The number of rows of a data frame, whose plain columns must agree."""
    lengths = {column.length for column in frame.values if is_plain_column(column)}
    if len(lengths) > 1:
        raise InputError("the R data is damaged: a data frame's columns differ in length", file=path)
    return max(lengths, default=0)


def saved_shape(saved: RObject, path: Path) -> tuple[int, int]:
    """The rows and columns of a saved object. A vector is one column."""
    if saved.is_frame:
        return frame_rows(saved, path), saved.length
    return (saved.shape[0], saved.shape[1]) if len(saved.shape) == 2 else (saved.length, 1)


def saved_matrix(file: RFile, saved: RObject, path: Path) -> Matrix:
    """Describe a saved matrix, vector or data frame as a `Matrix`.

    Its `runs` are only for a data frame whose columns all hold numbers; `column_runs` can leave some out.
    """
    n_rows, n_columns = shape = saved_shape(saved, path)
    check_declared_shape(path, shape)
    if saved.is_frame:
        rows, columns = saved.attributes.get("row.names"), saved.attributes.get("names")
    elif len(saved.shape) == 2:
        rows, columns = saved.dimnames(0), saved.dimnames(1)
    else:
        rows, columns = saved.attributes.get("names") or saved.dimnames(0), None
    names = file.labels(rows, n_rows), file.labels(columns, n_columns)
    return Matrix(path, shape, lambda: column_runs(path, saved, range(n_columns), n_rows), False, True, *names)


def column_runs(path: Path, saved: RObject, columns: Sequence[int], n_rows: int) -> Runs:
    step = max(1, RUN_VALUES // n_rows)
    with open_r_file(path) as file:
        for start in range(0, len(columns), step):
            chosen = columns[start : start + step]
            if not saved.is_frame and chosen[-1] - chosen[0] == len(chosen) - 1:
                yield file.numbers(saved, chosen[0] * n_rows, (chosen[-1] + 1) * n_rows).reshape(-1, n_rows)
            else:
                yield np.stack([column_numbers(file, saved, column, n_rows) for column in chosen])


def column_numbers(file: RFile, saved: RObject, column: int, n_rows: int) -> NDArray[np.float64]:
    if saved.is_frame:
        return file.numbers(saved.values[column])
    return file.numbers(saved, column * n_rows, (column + 1) * n_rows)


# Contents that only R can read


def _refuse_hidden_data(objects: dict[str, RObject], vectors_serve: bool) -> None:
    """Raise `NeedsR` for a matrix of a foreign class, and for other containers if nothing plain stands beside them."""
    has_plain = any(
        saved.is_frame or saved.is_matrix or (vectors_serve and is_plain_column(saved) and saved.length > 1)
        for saved in objects.values()
    )
    for name, saved in objects.items():
        parts = saved.values if saved.is_frame else [saved]
        is_foreign = "Dim" in saved.attributes or (saved.kind == RAW and len(saved.shape) == 2)
        is_container = saved.kind in (S4, ENVIRONMENT) or (saved.kind == LIST and saved.length and not saved.is_frame)
        if is_foreign or any(part.kind == UNKNOWN_COMPACT for part in parts) or (is_container and not has_plain):
            raise NeedsR(f"holds {name} ({saved.summary})")


def _has_copy(path: Path) -> bool:
    return _copy_key(path) in _COPIES


def _make_copy(path: Path, reason: str) -> None:
    """Have R save a plain copy of a file that the parser cannot read. `reason` says what the file is or holds."""
    if find_spec("rpy2") is None:
        advice = "install R and `pip install 'gxeflow[rpy2]'`, or save() a plain matrix or data frame"
        raise InputError(f"{reason}, which only R can read; {advice}", file=path)
    script = Path(__file__).with_name("run_in_r.py")
    with tempfile.TemporaryFile() as file:
        done = subprocess.run(
            [sys.executable, "-P", script, path.absolute(), f"/dev/fd/{file.fileno()}", file_stem(path)],
            pass_fds=[file.fileno()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = done.stderr.strip().splitlines() if done.returncode > 0 else []
            cause = said[-1] if said else f"it ended with status {done.returncode}, perhaps for want of memory"
            raise InputError(f"{reason}, so it was handed to R, but {cause}", file=path)
        _COPIES[_copy_key(path)] = os.dup(file.fileno())


@contextmanager
def _open_copy(path: Path) -> Iterator[BufferedIOBase]:
    # A mapping has a position of its own, where readers of one descriptor would share it.
    mapping = mmap.mmap(_COPIES[_copy_key(path)], 0, access=mmap.ACCESS_READ)
    with reading(path), mapping, gzip.GzipFile(fileobj=mapping) as stream:
        yield stream


def _copy_key(path: Path) -> tuple[Path, int, int]:
    with reading(path):
        status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns
