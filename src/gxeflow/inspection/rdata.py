"""R files: every object, then the genotypes or the table that gxeflow would take from them."""

from collections.abc import Iterator
from pathlib import Path

from gxeflow.cohort.tables import TableOptions
from gxeflow.files.matrices.rdata import saved_shape
from gxeflow.files.rdata.file import RFile, open_r_file
from gxeflow.files.rdata.objects import RObject
from gxeflow.genotypes.formats import open_source
from gxeflow.inspection import genotypes, tables
from gxeflow.inspection.facts import Fact, brief, capped, parsed, section

_JUDGED_ROWS = 400


def inspect(path: Path, options: TableOptions, values: bool) -> Iterator[Fact]:
    with open_r_file(path) as file:
        objects = file.objects()
        has_genotypes = any(_holds_genotypes(file, saved) for saved in objects.values())
    yield "R objects", ""
    facts = ((f"  {brief(name)}", f"{saved.summary}, {_size(saved, path)}") for name, saved in objects.items())
    yield from capped(facts, len(objects))
    if "contents$beta" in objects:
        yield "Kind", "results of gpuls, in R data"
        for provenance in file.lists["contents"].strings("provenance") if "contents" in file.lists else ():
            yield from section("Provenance", parsed(provenance))
    elif has_genotypes:
        yield from genotypes.inspect(open_source(path), values)
    else:
        yield from tables.inspect(path, options, "R data")


def _size(saved: RObject, path: Path) -> str:
    shape = saved_shape(saved, path) if saved.is_frame else saved.shape or (saved.length,)
    return " × ".join(f"{extent:,}" for extent in shape)


def _holds_genotypes(file: RFile, saved: RObject) -> bool:
    if saved.is_frame:
        columns = saved.values[genotypes.JUDGED_COLUMNS]
        numbers = [file.numbers(column, 0, min(column.length, _JUDGED_ROWS)) for column in columns if column.is_numeric]
        return len(numbers) == len(columns) and genotypes.resemble_variants(numbers)
    if len(saved.shape) != 2 or saved.shape[1] < 2:
        return False
    if not saved.is_numeric or saved.dimnames(1) is None:  # no table, so it could only be meant as genotypes
        return True
    n_rows, n_columns = saved.shape
    starts = [column * n_rows for column in range(n_columns)[genotypes.JUDGED_COLUMNS]]
    return genotypes.resemble_variants([file.numbers(saved, at, at + min(n_rows, _JUDGED_ROWS)) for at in starts])
