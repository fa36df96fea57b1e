"""A first pass over a text VCF, for its samples and sites.

htslib ignores surplus fields, reads an empty dosage as 0 and a blank line as a record, and names no line in its errors.
"""

from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.genotypes.formats.sites import Sites
from gxeflow.genotypes.formats.vcf_values import DOSAGE_KEYS

_FIXED_FIELDS = 9
_AS_COLONS = bytes.maketrans(b"\t,", b"::")


def read_text_sites(path: Path) -> tuple[list[str], Sites, set[str]]:
    """The sample names, the sites, and every key that a FORMAT has."""
    lines = numbered_lines(path)
    if not next(lines, (1, b""))[1].startswith(b"##fileformat=VCF"):
        raise InputError("not a VCF file: it does not start with `##fileformat=VCF`", file=path)
    number, header = next((item for item in lines if not item[1].startswith(b"##")), (0, b""))
    if not header.startswith(b"#CHROM\tPOS\t"):
        cause = "the header must end in a line that starts with #CHROM and POS, parted by tabs"
        raise InputError(cause, file=path, place=f"line {number}" if number else None)
    names = decode(header).split("\t")
    if len(names) <= _FIXED_FIELDS:
        raise InputError("has no samples, only sites", file=path, place=f"line {number}")
    sites, formats = Sites(), set()
    for number, line in lines:
        if not line.strip():
            if any(later.strip() for _, later in lines):
                raise InputError("is blank, which VCF does not allow; remove it", file=path, place=f"line {number}")
            break
        if (count := line.count(b"\t") + 1) != len(names):
            ending = "" if count > len(names) or next(lines, None) else "; the file may be truncated"
            cause = f"has {count} fields, but the header gives {len(names)}{ending}"
            raise InputError(cause, file=path, place=f"line {number}")
        *fixed, calls = line.split(b"\t", _FIXED_FIELDS)
        chromosome, position, name, ref, alt, *_, keys = map(decode, fixed)
        if "GT" in keys.split(":")[1:]:  # htslib ends the process if a sample's fields stop short of it
            raise InputError("GT must come first in FORMAT", file=path, place=f"line {number}")
        if column := _first_empty_dosage(keys.split(":"), calls):
            cause = f"a dosage of sample {names[column]!r} is empty; VCF writes a missing value as a dot"
            raise InputError(cause, file=path, place=f"line {number}")
        if not (position.isascii() and position.isdecimal() and len(position) < 16):
            raise InputError(f"the position {position[:40]!r} is not a whole number", file=path, place=f"line {number}")
        sites.add(chromosome, int(position), name, [ref, *alt.split(",")])
        formats.add(keys)
    return names[_FIXED_FIELDS:], sites, {key for keys in formats for key in keys.split(":")}


def _first_empty_dosage(keys: list[str], calls: bytes) -> int | None:
    slots = [slot for slot, key in enumerate(keys) if key in DOSAGE_KEYS]
    if not slots or b"::" not in b":%b:" % calls.translate(_AS_COLONS):
        return None
    for column, call in enumerate(calls.split(b"\t"), _FIXED_FIELDS):
        fields = call.split(b":")
        if any(b"" in fields[slot].split(b",") for slot in slots if slot < len(fields)):
            return column
    return None
