"""Fetch the values of a parsed R object from its file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.opening import open_stream
from gxeflow.files.rdata.objects import ENVIRONMENT, INTEGER, LIST, RAW, REAL, S4, STRING, UNKNOWN_COMPACT, RObject
from gxeflow.files.rdata.parser import NeedsR, parse_file
from gxeflow.files.rdata.stream import DTYPES, XdrStream
from gxeflow.files.rdata.through_r import has_copy, make_copy, open_copy

MAX_LOADED_LENGTH = 100_000_000
_INTEGER_NA, _INTEGER64_NA = -(2**31), -(2**63)


@contextmanager
def open_r_file(path: Path) -> Iterator["RFile"]:
    with ExitStack() as stack:
        yield RFile(path, stack)


class RFile:
    """Fetching is quickest in the file's order, as going back restarts the decompression."""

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
            if not has_copy(self._path):
                _refuse_hidden_data(found, vectors_serve)
            return found
        except NeedsR as reason:
            make_copy(self._path, str(reason))
        self._stream = self._open()
        return self._parse()

    def _open(self) -> XdrStream:
        opener = open_copy if has_copy(self._path) else open_stream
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
        """Entries of a numeric vector, with NaN for NA."""
        stored = self._stored(vector, start, vector.length if stop is None else stop)
        if vector.kind == REAL and vector.inherits("integer64"):
            return np.where(stored.view(">i8") == _INTEGER64_NA, np.nan, stored.view(">i8"))
        values = stored.astype(np.float64)
        # R's NA is a signalling NaN, which would raise warnings in later arithmetic.
        values[np.isnan(values) if vector.kind == REAL else stored == _INTEGER_NA] = np.nan
        return values

    def texts(self, vector: RObject) -> list[str]:
        """Any vector as text, with the empty string for NA."""
        self._check_length(vector.length)
        if vector.numbers_behind is not None:
            return self.texts(vector.numbers_behind)
        if vector.kind == STRING:
            if vector.values is not None:
                return list(vector.values)
            self._stream.seek(vector.offset)
            return [self._stream.string() for _ in range(vector.length)]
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
        return [_number_as_text(number) for number in self.numbers(vector).tolist()]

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


def _refuse_hidden_data(objects: dict[str, RObject], vectors_serve: bool) -> None:
    """R is needed for any matrix of a foreign class, and for other containers if nothing plain stands beside them."""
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


def frame_rows(frame: RObject, path: Path) -> int:
    """The number of rows of a data frame, whose plain columns must agree."""
    lengths = {column.length for column in frame.values if is_plain_column(column)}
    if len(lengths) > 1:
        raise InputError("the R data is damaged: a data frame's columns differ in length", file=path)
    return max(lengths, default=0)


def is_plain_column(column: RObject) -> bool:
    return (column.is_numeric or column.is_text) and column.shape[1:] in ((), (1,))


def _number_as_text(number: float) -> str:
    return "" if number != number else str(int(number)) if number.is_integer() else repr(number)


def list_objects(objects: dict[str, RObject]) -> str:
    return ", ".join(f"{name} ({found.summary})" for name, found in list(objects.items())[:10]) or "nothing"
