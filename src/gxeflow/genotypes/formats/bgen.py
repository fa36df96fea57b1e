"""BGEN 1.1 to 1.3, read in place. The format names no reference allele, so the second is counted."""

import glob
import os
import sqlite3
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Integers, evenly_spaced
from gxeflow.cohort.ids import SampleIds, checked_ids, same_samples
from gxeflow.errors import InputError
from gxeflow.files.matrix import check_declared_shape
from gxeflow.files.opening import file_stem, plain_or_compressed, reading
from gxeflow.files.text.lines import decode
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.formats import bgen_values
from gxeflow.genotypes.formats.bgen_values import PLAIN, ZLIB, damaged
from gxeflow.genotypes.formats.companions import read_oxford_samples
from gxeflow.genotypes.formats.in_place import REMAKE_INDEX, InPlace, Page, stale_index
from gxeflow.genotypes.formats.sites import Site
from gxeflow.genotypes.formats.source import Description
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import normalise_chromosome

_HEADER = struct.Struct("<4I4s")  # offset of the variants, header length, variants, samples, magic
_MAGICS = (b"bgen", bytes(4))
_LONGEST_ALLELE = 1 << 24
_CHECKED_CHROMOSOMES = 30
_INDEXED = "chromosome, position, rsid, allele1, allele2, file_start_position, number_of_alleles, size_in_bytes"


def companions(path: Path, sample_files: Sequence[Path] = ()) -> list[Path]:
    """The .sample file, if there is one. UK Biobank adds the number of samples to its name."""
    if plain := plain_or_compressed(path.with_suffix(".sample")):
        return [plain]
    found = _sample_files(path.parent, f"{glob.escape(path.stem)}_s[0-9]*")
    if len(found) > 1 and not sample_files:
        cause = f"{found[0].name} and {found[1].name} could each list its samples; name one as `sample_file`"
        raise InputError(cause, file=path)
    return found if len(found) == 1 else list(sample_files)


def _sample_files(folder: Path, pattern: str) -> list[Path]:
    """The .sample files whose stems fit a pattern. A compressed copy of one is not another."""
    stems = sorted({file_stem(path) for path in folder.glob(f"{pattern}.sample*")})
    return list(filter(None, (plain_or_compressed(folder / f"{stem}.sample") for stem in stems)))


class Reader(InPlace):
    """Reads a BGEN file in place. A site's address is the offset of its first byte."""

    def __init__(self, path: Path, sample_files: Sequence[Path] = ()) -> None:
        self.path, self._sample_files = path, sample_files
        with self._open() as file:
            offset, header_bytes, self.n_sites, self.n_samples, magic = _HEADER.unpack(file.read(20).ljust(20, b"?"))
            if magic not in _MAGICS or not 20 <= header_bytes <= offset:
                raise InputError("not a BGEN file: it does not start with a BGEN header", file=path)
            self._size, self._start = os.fstat(file.fileno()).st_size, offset + 4
            if self._start > self._size:
                raise EOFError
            check_declared_shape(path, (self.n_samples, self.n_sites))
            file.seek(header_bytes)
            flags = _number(file, 4)
        self._compression, self._layout = flags & 3, flags >> 2 & 15
        self._ids_start = header_bytes + 4 if flags >> 31 else None
        if self._layout not in (1, 2) or self._compression > self._layout:
            raise InputError("is not of BGEN 1.1, 1.2 or 1.3, or its header is damaged", file=path)
        self.index = next(filter(Path.is_file, (Path(f"{path}.bgi"), path.with_suffix(".bgi"))), None)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with reading(self.path), self.path.open("rb", buffering=4096) as file:
            yield file

    # Samples

    def describe(self) -> Description:
        samples, first = self._samples(), next(self._walk(), None)
        near = None if samples else min(map(str, _sample_files(self.path.parent, "*")), default=None)
        chromosome = normalise_chromosome(first.chromosome) if first else None
        return Description(
            self.n_samples, self.n_sites, samples, None, None, True, chromosome, near, self._indexed_chromosomes()
        )

    def _indexed_chromosomes(self) -> list[str]:
        if not self.index:
            return []
        with self._checked(self.index) as database:
            return [normalise_chromosome(str(name)) for name in _chromosomes(database)]

    def _samples(self) -> SampleIds | None:
        """The samples' IDs, if any are known.

        A .sample file outranks the file's own IDs, which are often pasted together or made anonymous.
        """
        own, listings = self._own_ids(), companions(self.path, self._sample_files)
        listed = {listing: read_oxford_samples(listing) for listing in listings}
        fitting = [listing for listing, samples in listed.items() if len(samples) == self.n_samples]
        if not fitting and listings and (own is None or listings != list(self._sample_files)):
            counts = " and ".join(f"{listing.name} lists {len(samples):,}" for listing, samples in listed.items())
            advice = "; add its own .sample file to `sample_file`" if listings == list(self._sample_files) else ""
            raise InputError(f"has {self.n_samples:,} samples, but {counts}{advice}", file=self.path)
        if not fitting:
            return None if own is None else checked_ids(own, None, file=self.path)
        samples = listed[fitting[0]]
        for other in (listing for listing in fitting if not same_samples(listed[listing], samples)):
            cause = f"{fitting[0].name} and {other.name} could each list its samples; leave one out of `sample_file`"
            raise InputError(cause, file=self.path)
        if own is not None and own != samples.iid.tolist() and set(own) == set(samples.iid.tolist()):
            cause = f"lists the samples of {self.path.name} in another order; remove or correct it"
            raise InputError(cause, file=fitting[0])
        return samples

    def _own_ids(self) -> list[str] | None:
        if self._ids_start is None:
            return None
        with self._open() as file:
            file.seek(self._ids_start + 4)
            if _number(file, 4) != self.n_samples:
                raise InputError("its header is damaged: it gives two numbers of samples", file=self.path)
            return [_text(file, 2) for _ in range(self.n_samples)]

    # Variants

    def sites(self, regions: Regions | None) -> Iterator[Site]:
        return self._indexed(self.index, regions) if self.index else self._walk()

    def _walk(self) -> Iterator[Site]:
        count, site = 0, None
        with self._open() as file:
            file.seek(self._start)
            while file.tell() < self._size:
                count, place = count + 1, f", after {site.name}" if site else ""
                try:
                    site, size = self._read_site(file)
                    if file.seek(size, os.SEEK_CUR) > self._size:
                        place = f" ({site.name})"
                        raise EOFError
                except EOFError:
                    cause = "the file is truncated or damaged: it ends within this variant"
                    raise InputError(cause, file=self.path, place=f"variant {count:,}{place}") from None
                except InputError as error:
                    raise InputError(error.cause, file=self.path, place=f"variant {count:,}{place}") from None
                yield site
        if count != self.n_sites:
            cause = f"its header declares {self.n_sites:,} variants, but it holds {count:,}"
            raise InputError(cause + (f", of which the last is {site.name}" if site else ""), file=self.path)

    def _read_site(self, file: BinaryIO) -> tuple[Site, int]:
        """Read a site and the size of its probabilities, and leave the file at the start of those."""
        address = file.tell()
        if self._layout == 1 and _number(file, 4) != self.n_samples:
            raise damaged("they are not of the file's samples")
        name, rsid, chromosome, position = _text(file, 2), _text(file, 2), _text(file, 2), _number(file, 4)
        alleles = [_text(file, 4) for _ in range(2 if self._layout == 1 else _number(file, 2))]
        if not alleles:
            raise InputError("has no alleles")
        size = 6 * self.n_samples if (self._layout, self._compression) == (1, PLAIN) else _number(file, 4)
        return Site(chromosome, position, name if rsid in ("", ".") else rsid, alleles, address), size

    def _indexed(self, index: Path, regions: Regions | None) -> Iterator[Site]:
        count = 0
        with self._checked(index) as database, self._open() as file:
            for row in _rows(database, regions):
                count, site = count + 1, self._listed_site(row, index)
                if not site.name or row[-2] != 2:  # the index lacks the other name, and further alleles
                    file.seek(site.address)
                    site = self._read_site(file)[0]
                yield site
        if regions is None:
            self._require_all(count, index)

    def _listed_site(self, row: Any, index: Path) -> Site:
        chromosome, position, name, *alleles, start, n_alleles, size = row
        if start + size > self._size:
            cause = f"the file is truncated before this variant's end, or {index.name} is not its index"
            raise InputError(cause, file=self.path, place=f"variant {name} at {chromosome}:{position}")
        return Site(chromosome, position, "" if name == "." else name, alleles[:n_alleles], start)

    def _require_all(self, count: int, index: Path) -> None:
        if count != self.n_sites:
            cause = f"lists {count:,} of the {self.n_sites:,} variants of its file; {REMAKE_INDEX}"
            raise InputError(cause, file=index)

    @contextmanager
    def _checked(self, index: Path) -> Iterator[sqlite3.Connection]:
        """Open the index, and refuse one that was made of another file. Dates say nothing, as copying changes them."""
        try:
            with closing(sqlite3.connect(f"{index.absolute().as_uri()}?immutable=1", uri=True)) as database:
                database.text_factory = decode
                with self._open() as file:
                    start, stated = file.read(1000), _metadata(database)
                    # A file that is shorter than its index says may be truncated, which its last variant will show.
                    if any(size < self._size or not start.startswith(own[: len(start)]) for size, own in stated):
                        raise stale_index(index, self.path)
                    if not all(self._stands(self._listed_site(row, index), file) for row in _ends(database)):
                        raise stale_index(index, self.path)
                if [size for size, _ in stated] != [self._size]:  # counting reads the whole index
                    self._require_all(database.execute("SELECT count(*) FROM Variant").fetchone()[0], index)
                yield database
        except (sqlite3.Error, TypeError) as error:
            raise InputError(f"the index is damaged ({error}); {REMAKE_INDEX}", file=index) from error

    def _stands(self, listed: Site, file: BinaryIO) -> bool:
        """Whether the file has a site where, and as, the index lists it."""
        file.seek(listed.address)
        try:
            site = self._read_site(file)[0]
        except (InputError, EOFError):
            return False
        is_same_place = site.chromosome in ("", str(listed.chromosome)) and site.position == listed.position
        return is_same_place and site.alleles[:2] == listed.alleles

    # Values

    @cached_property
    def encoding(self) -> Encoding:  # type: ignore[override]
        """The encoding that suits the first variant. Should a later one have more than 14 bits, it is rounded."""
        if self._layout == 1 or not self.n_sites:
            return Encoding.FLOAT32
        with self._open() as file:
            file.seek(self._start)
            try:
                site, block = self._read_block(file)
                bits = bgen_values.bits_of(self._inflated(block, len(site.alleles)), self.n_samples)
            except (InputError, EOFError):  # reading that variant will say what is wrong with it
                return Encoding.FLOAT32
        return Encoding.DOSAGES if bits <= bgen_values.MOST_WHOLE_BITS else Encoding.FLOAT32

    def decode(self, page: Page, out: NDArray[Any]) -> None:
        with self._open() as file:
            held, places = self._read_together(file, page)
            is_done = np.zeros(len(page), bool)
            if self._compression == ZLIB and places.any():
                is_done = bgen_values.decode_zlib_blocks(held, places, out)
            for row in np.flatnonzero(~is_done).tolist():
                try:
                    if end := places[row, 1]:
                        block = memoryview(held)[places[row, 0] : end]
                        bgen_values.decode_layout_2(self._inflated(block, 2), 2, 1, out[row])
                    else:
                        self._decode_alone(file, page, row, out[row])
                except EOFError:
                    cause = "the file is truncated or damaged: it ends within this variant"
                    raise self.fault(page, row, cause) from None
                except InputError as error:
                    raise self.fault(page, row, error.cause) from None

    def marked_haploid(self, page: Page) -> Flags:
        self.decode(
            page, np.empty((1, self.encoding.row_width(self.n_samples)), self.encoding.dtype)
        )  # names any fault
        if self._layout == 1:
            return super().marked_haploid(page)
        with self._open() as file:
            file.seek(page.addresses[0, 0])
            site, block = self._read_block(file)
        return bgen_values.ploidies(self._inflated(block, len(site.alleles)), self.n_samples) == 1

    def _read_together(self, file: BinaryIO, page: Page) -> tuple[bytes, Integers]:
        """The bytes of variants of a usual size, and where each one's block is in them, or else zeros."""
        assert page.variants.position is not None
        addresses, reach = page.addresses[:, 0], 2 * (self._size // self.n_sites) * (self._layout == 2)

        def read(first: int, last: int) -> bytes:
            file.seek(first)
            return file.read(last - first + reach)

        if 0 < addresses[-1] - addresses[0] <= 1.5 * len(page) * reach:
            held = read(addresses[0], addresses[-1])
            starts, ends = addresses - addresses[0], np.full(len(page), len(held))
        else:
            pieces = [read(address, address) for address in addresses.tolist()]
            held, edges = b"".join(pieces), np.cumsum([0, *map(len, pieces)])
            starts, ends = edges[:-1].copy(), edges[1:]
        starts[page.addresses[:, 1] > 1] = -1
        blocks = bgen_values.locate_blocks(held, starts, page.variants.position)
        # A longer block would run on into the next piece.
        return held, blocks * (blocks[:, 1] <= ends)[:, None]

    def _decode_alone(self, file: BinaryIO, page: Page, row: int, out: NDArray[Any]) -> None:
        assert page.variants.position is not None
        address, allele = page.addresses[row].tolist()
        file.seek(address)
        site, block = self._read_block(file)
        if site.position != page.variants.position[row] or allele >= max(2, len(site.alleles)):
            raise InputError("another variant stands in its place: the file is damaged, or its index stale")
        data = self._inflated(block, len(site.alleles))
        if self._layout == 1:
            bgen_values.decode_layout_1(data, out)
        else:
            bgen_values.decode_layout_2(data, len(site.alleles), allele, out)

    def _read_block(self, file: BinaryIO) -> tuple[Site, memoryview]:
        site, size = self._read_site(file)
        if size > 2 * self._most_bytes(len(site.alleles)) + 1024:
            raise damaged("their length is impossible")
        return site, memoryview(_bytes(file, size))

    def _inflated(self, block: memoryview, n_alleles: int) -> bytes | memoryview:
        size = 6 * self.n_samples if self._layout == 1 else len(block)
        if self._layout == 2 and self._compression != PLAIN:
            size, block = int.from_bytes(block[:4], "little"), block[4:]
        if size > self._most_bytes(n_alleles):
            raise damaged("their length is impossible")
        return bgen_values.inflated(block, self._compression, size)

    def _most_bytes(self, n_alleles: int) -> int:
        return 10 + self.n_samples * (1 + 4 * n_alleles**2)


def _rows(database: sqlite3.Connection, regions: Regions | None) -> Iterator[Any]:
    if regions is None:
        yield from database.execute(f"SELECT {_INDEXED} FROM Variant ORDER BY file_start_position")
        return
    for chromosome in _chromosomes(database):
        for first, last in regions.on(chromosome):
            within = "chromosome = ? AND position BETWEEN ? AND ? ORDER BY file_start_position"
            yield from database.execute(f"SELECT {_INDEXED} FROM Variant WHERE {within}", (chromosome, first, last))


def _chromosomes(database: sqlite3.Connection) -> Iterator[str]:
    """Yield the chromosomes of an index. Its table is sorted by chromosome and position, so each takes one search."""
    (name,) = database.execute("SELECT min(chromosome) FROM Variant").fetchone()
    while name is not None:
        yield name
        (name,) = database.execute("SELECT min(chromosome) FROM Variant WHERE chromosome > ?", [name]).fetchone()


def _ends(database: sqlite3.Connection) -> list[Any]:
    """The row of the last variant of some chromosomes. Nearly any change before it would move it."""
    names = list(_chromosomes(database))
    search = f"SELECT {_INDEXED} FROM Variant WHERE chromosome = ? ORDER BY position DESC LIMIT 1"
    return [database.execute(search, [names[at]]).fetchone() for at in evenly_spaced(len(names), _CHECKED_CHROMOSOMES)]


def _metadata(database: sqlite3.Connection) -> list[tuple[int, bytes]]:
    """The size and the first bytes of the file that was indexed, which early indexes do not state."""
    is_stated = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'Metadata'").fetchone()
    return database.execute("SELECT file_size, first_1000_bytes FROM Metadata").fetchall() if is_stated else []


def _bytes(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) != size:
        raise EOFError
    return data


def _number(file: BinaryIO, size: int) -> int:
    return int.from_bytes(_bytes(file, size), "little")


def _text(file: BinaryIO, size_of_length: int) -> str:
    if (size := _number(file, size_of_length)) > _LONGEST_ALLELE:
        raise damaged("an allele's length is impossible")
    return decode(_bytes(file, size))
