"""R objects as the parser leaves them: structure in memory, long vectors still in the file."""

from dataclasses import dataclass, field
from typing import Any

LOGICAL, INTEGER, REAL, COMPLEX, STRING, LIST, RAW = 10, 13, 14, 15, 16, 19, 24
SYMBOL, PAIRLIST, OTHER = 1, 2, 0
ENVIRONMENT, S4, UNKNOWN_COMPACT = 4, 25, 238  # these may hold data that only R can get at
NUMERIC = (LOGICAL, INTEGER, REAL)
_KIND_NAMES = {LOGICAL: "logical", INTEGER: "integer", REAL: "numeric", STRING: "character", RAW: "raw"}
_CONTAINER_NAMES = {LIST: "list", ENVIRONMENT: "environment", UNKNOWN_COMPACT: "vector in a package's own form"}


@dataclass
class RObject:
    """`values` is an array, a range, or a list of strings or objects; None if they wait at `offset`."""

    kind: int
    length: int = 0
    values: Any = None
    offset: int = 0
    attributes: dict[str, "RObject"] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)  # of a pairlist
    numbers_behind: "RObject | None" = None  # R defers `as.character` of numbers

    def strings(self, attribute: str) -> list[str]:
        """A short text attribute, such as `class`."""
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
        """Of an array; empty for anything else, and for dimensions that contradict the length."""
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
