"""Which allele an export counts. METAGEM matches two cohorts' rows only if their alleles are in the same order."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gxeflow.analyses.scan.gwas_ssf import published_chromosome
from gxeflow.arrays import Flags
from gxeflow.errors import InputError
from gxeflow.genotypes.variant_table import read_variant_table
from gxeflow.genotypes.variants import with_letter
from gxeflow.pooling.reading import numbers
from gxeflow.pooling.scans import EFFECTS


def read_order(path: Path, autosomes: int) -> set[str]:
    """Read a table of variants, and spell each as its chromosome, position, other allele and effect allele."""
    table = read_variant_table(path)
    if table.chromosome is None or table.position is None or table.counted_allele is None or table.other_allele is None:
        raise InputError("needs columns for both alleles, such as REF and ALT", file=path, place="the header")
    published = {name: published_chromosome(with_letter(name, autosomes), autosomes) for name in table.chromosomes}
    columns = (one.tolist() for one in (table.chromosome, table.position, table.other_allele, table.counted_allele))
    return {
        f"{published[chromosome]}_{position}_{other}_{effect}".upper()
        for chromosome, position, other, alternates in zip(*columns, strict=True)
        for effect in alternates.split(",")
    }


def in_order(rows: pa.RecordBatch, listed: set[str] | None) -> tuple[pa.RecordBatch, int]:
    """Count ALT where the scan knows it, and then whichever allele is listed. Also count the rows that are listed."""
    if "variant_id" in rows.schema.names:
        counts_reference = pc.equal(pc.ascii_upper(rows["variant_id"]), _spelt(rows, "effect_allele", "other_allele"))
        rows = _swapped(rows, counts_reference.fill_null(False).to_numpy(zero_copy_only=False))
    if listed is None:
        return rows, len(rows)
    as_it_is, reversed_ = (
        np.fromiter(map(listed.__contains__, _spelt(rows, *alleles).to_pylist()), bool, len(rows))
        for alleles in (("other_allele", "effect_allele"), ("effect_allele", "other_allele"))
    )
    return _swapped(rows, reversed_ & ~as_it_is), int((as_it_is | reversed_).sum())


def _spelt(rows: pa.RecordBatch, first: str, second: str) -> pa.Array:
    position = rows["base_pair_location"].cast(pa.int64(), safe=False).cast(pa.string())
    return pc.ascii_upper(pc.binary_join_element_wise(rows["chromosome"], position, rows[first], rows[second], "_"))


def _swapped(rows: pa.RecordBatch, chosen: Flags) -> pa.RecordBatch:
    found = dict(zip(rows.schema.names, rows.columns, strict=True))
    for one, other in (("effect_allele", "other_allele"), ("other_allele", "effect_allele")):
        found[one] = pc.if_else(chosen, rows[other], rows[one])
    for name in found:
        if name in EFFECTS:
            found[name] = pc.if_else(chosen, 0 - numbers(rows, name), rows[name])
        elif name == "effect_allele_frequency" or name.startswith("frequency_in_"):
            found[name] = pc.if_else(chosen, 1 - numbers(rows, name), rows[name])
    return pa.record_batch(found)
