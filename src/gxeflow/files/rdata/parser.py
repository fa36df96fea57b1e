"""Parse the structure of an R data file, noting where its long vectors lie.

Libraries such as `rdata` load a whole object into memory; this parser leaves genotypes in the file to be streamed.
"""

import logging
import re
from dataclasses import dataclass, field, replace
from io import BufferedIOBase, FileIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.files.opening import file_stem
from gxeflow.files.text.lines import decode
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

# The kinds of object, by R's own numbers.
LOGICAL, INTEGER, REAL, COMPLEX, STRING, LIST, RAW = 10, 13, 14, 15, 16, 19, 24
SYMBOL, PAIRLIST, OTHER = 1, 2, 0
ENVIRONMENT, S4, UNKNOWN_COMPACT = 4, 25, 238  # these may hold data that only R can get at
NUMERIC = (LOGICAL, INTEGER, REAL)
_KIND_NAMES = {LOGICAL: "logical", INTEGER: "integer", REAL: "numeric", STRING: "character", RAW: "raw"}
_CONTAINER_NAMES = {LIST: "list", ENVIRONMENT: "environment", UNKNOWN_COMPACT: "vector in a package's own form"}

DTYPES: dict[int, np.dtype[Any]] = {
    LOGICAL: np.dtype(">i4"),
    INTEGER: np.dtype(">i4"),
    REAL: np.dtype(">f8"),
    COMPLEX: np.dtype(">c16"),
    RAW: np.dtype("u1"),
}
CHARACTERS = 9
MAX_STRING_BYTES = 1 << 26
_PIECE_BYTES = 1 << 20
_LATIN_1_FLAG = 1 << 14

MAX_DEPTH = 150
MAX_LIST_LENGTH = 20_000_000
_SHORT_VECTOR = 16
_SHORT_ATTRIBUTE = 20_000_000

# Item types, as section 1.8 of "R Internals" and R's serialisation code number them.
_PAIRS = (PAIRLIST, 3, 5, 6, 17)  # pairlist, closure, promise, call, dots
_EXPRESSION, _BYTECODE, _POINTER, _WEAK_REFERENCE = 20, 21, 22, 23
_PRIMITIVES = (7, 8)
_ALTREP, _CELL_REFERENCE, _CELL_DEFINITION, _NULL, _REFERENCE = 238, 243, 244, 254, 255
_CELLS, _CELLS_WITH_ATTRIBUTES = (PAIRLIST, 6), (239, 240)
_SINGLETONS = (241, 242, 250, 251, 252, 253, _NULL)
_NAMED_ENVIRONMENTS = (247, 248, 249)
_HAS_ATTRIBUTES, _HAS_TAG = 1 << 9, 1 << 10


@dataclass
class RObject:
    """An object as the parser leaves it: its structure is in memory, but a long vector is still in the file.

    `values` is an array, a range, or a list of strings or objects; or None, and they are to be read from `offset`.
    """

    kind: int
    length: int = 0
    values: Any = None
    offset: int = 0
    attributes: dict[str, "RObject"] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)  # of a pairlist
    numbers_behind: "RObject | None" = None  # R may save `as.character(x)` as the numbers x

    def strings(self, attribute: str) -> list[str]:
        """The values of a short text attribute, such as `class`."""
        found = self.attributes.get(attribute)
        return list(found.values) if found and found.kind == STRING and found.values else []

    def inherits(self, name: str) -> bool:
        return name in self.strings("class")

    @property
    def is_frame(self) -> bool:
        return self.kind == LIST and self.inherits("data.frame")

    @property
    def is_numeric(self) -> bool:
        return self.kind in NUMERIC and not self.inherits("factor")

    @property
    def is_text(self) -> bool:
        return self.kind == STRING or (self.kind == INTEGER and self.inherits("factor"))

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions of an array; empty for anything else, and for dimensions that contradict the length."""
        dim = self.attributes.get("dim")
        if dim is None or dim.kind != INTEGER or dim.values is None or dim.length > 16:
            return ()
        shape, size = tuple(map(int, dim.values)), 1
        for extent in shape:
            size *= extent
        return shape if size == self.length and min(shape, default=0) >= 0 else ()

    def dimnames(self, axis: int) -> "RObject | None":
        names = self.attributes.get("dimnames")
        if names is None or names.kind != LIST or names.length <= axis:
            return None
        labels: RObject = names.values[axis]
        return labels if labels.length else None

    @property
    def is_matrix(self) -> bool:
        return self.is_numeric and len(self.shape) == 2

    @property
    def summary(self) -> str:
        kind = _KIND_NAMES.get(self.kind)
        if self.inherits("factor") or kind is None:
            return " ".join(self.strings("class")[:1]) or _CONTAINER_NAMES.get(self.kind, "not data")
        return f"{kind} {'matrix' if len(self.shape) == 2 else 'array' if self.shape else 'vector'}"


class XdrStream:
    """Reads the primitive values of R's binary format, XDR.

    Long values are read in pieces, so that a length which the file merely declares allocates nothing.
    """

    def __init__(self, stream: BufferedIOBase, path: Path) -> None:
        self._stream, self.path, self.position = stream, path, 0
        self._is_plain = isinstance(getattr(stream, "raw", None), FileIO)  # not compressed, so seeking is quick
        self._progress = Progress(log, f"scanning {path}", "bytes")

    def damaged(self, detail: str) -> InputError:
        return InputError(f"the R data is damaged: {detail}", file=self.path, place=f"byte {self.position}")

    def read(self, count: int) -> bytes:
        if count > _PIECE_BYTES:
            starts = range(0, count, _PIECE_BYTES)
            return b"".join(self.read(min(_PIECE_BYTES, count - start)) for start in starts)
        data = self._stream.read(count)
        if len(data) < count:
            raise EOFError
        self.position += count
        return data

    def seek(self, position: int) -> None:
        if self._is_plain:
            if position > self.position + _PIECE_BYTES and position > self.path.stat().st_size:
                raise EOFError
            self.position = self._stream.seek(position)
        elif position < self.position:
            self.position = self._stream.seek(0)
        while self.position < position:
            self._progress.advance(len(self.read(min(_PIECE_BYTES, position - self.position))))

    def finish(self) -> None:
        """Read to the end, where a compressed stream keeps its checksum."""
        if self._is_plain and self.position > self.path.stat().st_size:
            raise EOFError
        self._stream.read(1)

    def integer(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def length(self) -> int:
        length = self.integer()
        if length == -1:  # a long vector, of 2**31 entries or more
            length = int.from_bytes(self.read(8), signed=True)
        if not 0 <= length < 1 << 52:
            raise self.damaged(f"a vector has length {length}")
        return length

    def array(self, kind: int, length: int) -> NDArray[Any]:
        return np.frombuffer(self.read(length * DTYPES[kind].itemsize), DTYPES[kind])

    def characters(self, flags: int) -> str:
        """The string whose flags have just been read. NA becomes the empty string."""
        size = self.integer()
        if flags & 0xFF != CHARACTERS or not -1 <= size <= MAX_STRING_BYTES:
            raise self.damaged("a string was expected")
        data = self.read(max(size, 0))
        return data.decode("latin-1") if flags & _LATIN_1_FLAG else decode(data)

    def string(self) -> str:
        return self.characters(self.integer())


class NeedsR(Exception):
    """Only R itself can read the file. The argument says what it is or holds."""


def parse_file(stream: XdrStream) -> dict[str, RObject]:
    """The saved objects by name. The one object of an .rds file takes the file's stem."""
    is_workspace = _read_header(stream)
    top = _Parser(stream).item(0)
    stream.finish()
    if not is_workspace:
        return {file_stem(stream.path): top}
    return dict(zip(top.tags, top.values, strict=True)) if top.kind == PAIRLIST else {}


def _read_header(stream: XdrStream) -> bool:
    magic = stream.read(2)
    kind = stream.read(3) if magic == b"RD" else b""
    if re.fullmatch(rb"[ABX]1\n", kind):
        raise NeedsR("was saved with `version = 1`")
    is_workspace = bool(re.fullmatch(rb"[ABX][23]\n", kind))
    if is_workspace:
        magic = stream.read(2)
    if magic in (b"A\n", b"A\r", b"B\n"):
        raise NeedsR("was saved with `ascii = TRUE` or `xdr = FALSE`")
    if magic != b"X\n":
        raise InputError("not an R data file, such as save() or saveRDS() writes", file=stream.path)
    version = stream.integer()
    if version not in (2, 3):
        raise InputError(f"has R's serialisation version {version}; 2 and 3 are read", file=stream.path)
    stream.read(8)
    if version == 3:
        stream.characters(CHARACTERS)  # the name of the writer's encoding
    return is_workspace


class _Parser:
    def __init__(self, stream: XdrStream) -> None:
        self._stream = stream
        self._references: list[RObject] = []
        self._longest_loaded = _SHORT_VECTOR

    def item(self, depth: int, flags: int | None = None) -> RObject:
        stream = self._stream
        self._check_depth(depth)
        flags = stream.integer() if flags is None else flags
        kind = flags & 0xFF
        if kind in _SINGLETONS:
            return RObject(OTHER)
        if kind == _REFERENCE:
            index = flags >> 8 or stream.integer()
            if not 1 <= index <= len(self._references):
                raise stream.damaged(f"reference {index} points to nothing")
            return self._references[index - 1]
        if kind == SYMBOL:
            return self._remember(RObject(SYMBOL, values=stream.string()))
        if kind in _NAMED_ENVIRONMENTS:
            stream.integer()
            for _ in range(stream.length()):
                stream.string()
            return self._remember(RObject(OTHER))
        if kind == ENVIRONMENT:
            stream.integer()
            environment = self._remember(RObject(ENVIRONMENT))
            for _ in range(4):  # enclosure, frame, hash table and attributes
                self.item(depth + 1)
            return environment
        if kind in _PAIRS:
            return self._pairlist(flags, depth)
        if kind == _ALTREP:
            return self._compact_form(depth)
        found = self._contents(flags, depth)
        if flags & _HAS_ATTRIBUTES:
            found.attributes = self._attributes(depth)
        return found

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"objects are nested deeper than the limit of {MAX_DEPTH}", file=self._stream.path)

    def _remember(self, found: RObject) -> RObject:
        self._references.append(found)
        return found

    def _attributes(self, depth: int) -> dict[str, RObject]:
        # Names follow the data, so fetching them later would mean decompressing everything again.
        outer_limit, self._longest_loaded = self._longest_loaded, _SHORT_ATTRIBUTE
        pairs = self.item(depth + 1)
        self._longest_loaded = outer_limit
        return dict(zip(pairs.tags, pairs.values, strict=True)) if pairs.kind == PAIRLIST else {}

    def _pairlist(self, flags: int, depth: int) -> RObject:
        pairs = RObject(PAIRLIST, values=[])
        while flags & 0xFF in _PAIRS:
            if flags & _HAS_ATTRIBUTES:
                self.item(depth + 1)
            tag = self.item(depth + 1) if flags & _HAS_TAG else RObject(OTHER)
            pairs.tags.append(tag.values if tag.kind == SYMBOL else "")
            pairs.values.append(self.item(depth + 1))
            flags = self._stream.integer()
        self.item(depth + 1, flags)
        return pairs

    def _contents(self, flags: int, depth: int) -> RObject:
        stream, kind = self._stream, flags & 0xFF
        if kind in (*DTYPES, STRING, LIST, _EXPRESSION):
            return self._vector(kind, depth)
        other = RObject(S4 if kind == S4 else OTHER)
        if kind in (CHARACTERS, *_PRIMITIVES):
            stream.characters(CHARACTERS)
        elif kind == _POINTER:
            self._remember(other)
            self.item(depth + 1)
            self.item(depth + 1)
        elif kind == _WEAK_REFERENCE:
            self._remember(other)
        elif kind == _BYTECODE:
            stream.integer()
            self._skip_bytecode(depth + 1)
        elif kind != S4:
            raise stream.damaged(f"an item has the unknown type {kind}")
        return other

    def _vector(self, kind: int, depth: int) -> RObject:
        stream = self._stream
        vector = RObject(kind, stream.length(), offset=stream.position)
        if kind in (LIST, _EXPRESSION):
            if vector.length > MAX_LIST_LENGTH:
                cause = f"a list or data frame declares {vector.length:,} members; the limit is {MAX_LIST_LENGTH:,}"
                raise InputError(cause, file=stream.path)
            vector.values = [self.item(depth + 1) for _ in range(vector.length)]
        elif vector.length <= self._longest_loaded:
            is_text = kind == STRING
            vector.values = (
                [stream.string() for _ in range(vector.length)] if is_text else stream.array(kind, vector.length)
            )
        elif kind == STRING:
            for _ in range(vector.length):
                stream.string()
        else:
            stream.seek(vector.offset + vector.length * DTYPES[kind].itemsize)
        return vector

    def _compact_form(self, depth: int) -> RObject:
        """Parse an ALTREP object: a sequence, strings not yet made from numbers, or a wrapper of a plain vector."""
        info, state = self.item(depth + 1), self.item(depth + 1)
        attributes = self._attributes(depth)
        name = info.values[0].values if info.kind == PAIRLIST and info.values[0].kind == SYMBOL else ""
        inner = state.values[0] if state.kind in (PAIRLIST, LIST) and state.values else RObject(OTHER)
        if name in ("compact_intseq", "compact_realseq") and state.length == 3 and state.is_numeric:
            length, first, step = state.values.tolist()
            if not (0 <= length < 2**52 and abs(first) < 2**52 and abs(step) == 1):
                raise self._stream.damaged("a sequence is impossible")
            values = range(int(first), int(first) + int(length) * int(step), int(step))
            kind = INTEGER if name == "compact_intseq" else REAL
            return RObject(kind, len(values), values, attributes=attributes)
        if name == "deferred_string" and inner.is_numeric:
            return RObject(STRING, inner.length, numbers_behind=inner, attributes=attributes)
        if name.startswith("wrap_"):
            return replace(inner, attributes=attributes)
        return RObject(UNKNOWN_COMPACT, attributes=attributes)

    def _skip_bytecode(self, depth: int) -> None:
        """Pass over a compiled function, which a saved workspace often holds beside its data."""
        self.item(depth + 1)
        for _ in range(self._stream.length()):
            kind = self._stream.integer()
            if kind == _BYTECODE:
                self._skip_bytecode(depth + 1)
            else:
                self._skip_constant(kind, depth + 1)

    def _skip_constant(self, kind: int, depth: int) -> None:
        stream = self._stream
        self._check_depth(depth)
        while kind in (_CELL_DEFINITION, *_CELLS, *_CELLS_WITH_ATTRIBUTES):
            if kind == _CELL_DEFINITION:
                stream.integer()
                kind = stream.integer()
            if kind in _CELLS_WITH_ATTRIBUTES:
                self.item(depth + 1)
            self.item(depth + 1)
            self._skip_constant(stream.integer(), depth + 1)
            kind = stream.integer()
        if kind == _CELL_REFERENCE:
            stream.integer()
        else:
            self.item(depth + 1)
