"""The rows of a cohort's scan, as Arrow's columns under gxeflow's names."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from gxeflow.analyses.scan.gwas_ssf import published_chromosome
from gxeflow.analyses.statistics import widened_error
from gxeflow.arrays import Floats, Integers
from gxeflow.errors import InputError
from gxeflow.files.formatting import MISSING
from gxeflow.files.opening import open_stream
from gxeflow.genotypes.variants import HUMAN, evident_autosomes, normalise_chromosome, with_letter
from gxeflow.pooling.scans import TEXTS, CohortScan

_TESTS = (("beta", "standard_error", "p_value"), ("beta_marginal", "se_marginal", "p_marginal"))
BYTES_AT_ONCE = 1 << 24
ABSENT = ["", ".", MISSING, "NA", "nan", "NaN", "-nan"]


class _Joined(io.RawIOBase):
    """GEM's files joined end to end, in which each later header becomes a comment. Lines keep their numbers."""

    def __init__(self, stream: io.BufferedIOBase, n_header_lines: int) -> None:
        lines = [stream.readline() for _ in range(n_header_lines)]
        self._stream, self._left = stream, memoryview(b"".join(lines))
        self._header = lines[-1].removeprefix(BOM_UTF8).strip()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left:
            block = self._stream.read(len(buffer)) + self._stream.readline()
            self._left = memoryview(block.replace(BOM_UTF8 + self._header, b"#").replace(self._header, b"#"))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def batches(
    scan: CohortScan, names: Iterable[str], *, block_bytes: int = BYTES_AT_ONCE
) -> Generator[pa.RecordBatch, None, None]:
    """Yield a scan's rows in batches, with those of the named columns that it has: text or float64, with nulls."""
    is_widened = scan.trait_type in ("survival", "count") and "standard_error" in (names := list(names))
    names = [*names, *chain(*_TESTS)] if is_widened else names
    wanted = {name: scan.columns[name] for name in names if name in scan.columns}
    # The smallest p-values fit no float.
    texts = {*TEXTS, "rsid", "variant_id", "direction"} | {name for name in wanted if name.startswith("p_")}
    types = {own: pa.string() if name in texts else pa.float64() for name, own in wanted.items()}
    divisors = dict.fromkeys(("beta", "cov_g_gxe", "model_cov_g_gxe"), scan.unit)
    divisors |= {name: abs(scan.unit) for name in ("standard_error", "model_standard_error")}
    options = (
        csv.ReadOptions(
            use_threads=False, block_size=block_bytes, skip_rows=scan.header.n_lines, column_names=scan.header.names
        ),
        csv.ParseOptions(delimiter=scan.header.separator, invalid_row_handler=_skip_comment if scan.is_gem else None),
        csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=ABSENT, strings_can_be_null=True
        ),
    )
    with open_stream(scan.path) as stream:
        try:
            lines = io.BufferedReader(_Joined(stream, scan.header.n_lines)) if scan.is_gem else stream
            for batch in csv.open_csv(lines, *options):
                found = {name: batch[own] for name, own in wanted.items()}
                found |= {
                    name: pc.divide(found[name], by) for name, by in divisors.items() if by != 1 and name in found
                }
                found |= _errors_of_tests(pa.record_batch(found)) if is_widened else {}
                yield pa.record_batch(found | ({"id": found["id"].fill_null(".")} if "id" in found else {}))
        except pa.ArrowInvalid as error:
            if "Empty CSV file" not in str(error):
                raise _fault(scan, str(error)) from error


def _errors_of_tests(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    """Widen the errors of events and counts to match their p-values, which alone hold for few events or outliers."""
    interaction, marginal = (
        widened_error(numbers(rows, effect), numbers(rows, error), log_p_values(rows, test)) / numbers(rows, error)
        for effect, error, test in _TESTS
    )
    factors = {"standard_error": interaction, "se_marginal": marginal, "se_g": marginal}
    factors["cov_g_gxe"] = interaction * marginal
    return {name: pc.multiply(rows[name], pa.array(by)) for name, by in factors.items() if name in rows.schema.names}


def _skip_comment(row: csv.InvalidRow) -> str:
    return "skip" if row.text.startswith("#") or row.text.isspace() else "error"


def _fault(scan: CohortScan, message: str) -> InputError:
    column, row = (re.search(rf"{word} #(\d+)", message) for word in ("column", "Row"))
    place = [f"line {row[1]}"] if row else []
    place += [f"column {scan.header.names[int(column[1])]!r}"] if column else []
    if value := re.search(r"invalid value ('.*')", message):
        cause = f"{value[1][:40]} is not a number" + ("; write decimals with a point" if "," in value[1] else "")
    elif counts := re.search(r"Expected (\d+) columns, got (\d+)", message):
        cause = f"has {counts[2]} fields, and the header has {counts[1]}; the file may be cut short"
    else:
        cause = f"cannot be read ({message.splitlines()[0][:100]})"
    return InputError(cause, file=scan.path, place=", ".join(place) or None)


def numbers(rows: pa.RecordBatch | pa.Table, name: str) -> Floats:
    """A column as floats, with NaN for a null, or throughout if there is no such column."""
    if name not in rows.schema.names:
        return np.full(len(rows), np.nan)
    return rows[name].to_numpy(zero_copy_only=False).astype(float)


def log_p_values(rows: pa.RecordBatch, name: str) -> Floats:
    """Read the natural logarithms of a column of p-values, the smallest of which fit no float."""
    if name not in rows.schema.names:
        return np.full(len(rows), np.nan)
    parts = pc.extract_regex(rows[name].cast(pa.string()), r"^(?P<digits>[\d.]+)[eE]?\+?(?P<power>-?\d*)$")
    digits, power = (pc.replace_substring_regex(pc.struct_field(parts, at), "^$", "0") for at in (0, 1))
    digits, power = (one.cast(pa.float64()).to_numpy(zero_copy_only=False) for one in (digits, power))
    with np.errstate(divide="ignore"):
        return np.log(digits) + power * np.log(10)


def coded(texts: pa.Array) -> tuple[Integers, NDArray[np.object_]]:
    """Each text's place among the distinct texts, and those texts. A null is the empty text."""
    encoded = pc.dictionary_encode(texts.fill_null(""))
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_numpy(zero_copy_only=False)


def chromosomes(scan: CohortScan, rows: pa.RecordBatch) -> tuple[Integers, list[str]]:
    """The rows' chromosomes as `coded` gives them, with the names of GWAS-SSF.

    GEM keeps those of its input, where MT may be 26.
    """
    codes, names = coded(rows["chromosome"])
    plain = (name.removesuffix(".0") for name in names)  # as pandas saves a column of numbers with gaps
    normal = [normalise_chromosome(name) if scan.is_gem else name for name in plain]
    if scan.is_gem and scan.autosomes == HUMAN and (highest := evident_autosomes(normal)):
        raise InputError(f"has a chromosome {highest}, so it is not of humans; give `--autosomes`", file=scan.path)
    lettered = (with_letter(name, scan.autosomes) if scan.is_gem else name for name in normal)
    return codes, [published_chromosome(name, scan.autosomes) for name in lettered]


def moved(
    beta_g: Floats, se_g: Floats, beta: Floats, se: Floats, cov: Floats, by: float | Floats
) -> tuple[Floats, Floats, Floats]:
    """The main effect, its error and its covariance with the interaction, where the exposure is higher `by` so much."""
    with np.errstate(invalid="ignore"):
        return beta_g + by * beta, np.sqrt(se_g**2 + 2 * by * cov + (by * se) ** 2), cov + by * se**2
