"""The config key `tables`."""

from dataclasses import dataclass

from gxeflow.errors import InputError
from gxeflow.files.text.lines import Dialect


@dataclass(frozen=True)
class TableOptions:
    """Settles what a table leaves ambiguous. None means: work it out from the file.

    `missing` adds to the usual codes; when given, even empty, -9 is missing only if it is listed.
    """

    id_column: str | None = None
    missing: tuple[str, ...] | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    categorical: tuple[str, ...] = ()
    sheet: str | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.sheet, self.decimal)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"must be '.' or ',', not {self.decimal!r}", place="tables.decimal")
        # YAML gives lists, and gives -9 as a number.
        if self.missing is not None:
            object.__setattr__(self, "missing", tuple(map(str, self.missing)))
        object.__setattr__(self, "categorical", tuple(map(str, self.categorical)))
