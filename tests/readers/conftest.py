"""Writers of the formats under test, so that the tests need neither R nor PLINK."""

import gzip
import struct

import numpy as np
import pytest

from gxeflow.errors import InputError
from gxeflow.files import isolation
from gxeflow.files.text import cells
from gxeflow.genotypes.convert import convert
from gxeflow.genotypes.reader import Store


class RWriter:
    """Builds R's XDR serialisation. Each method returns the bytes of one object."""

    NULL = struct.pack(">i", 254)

    def vector(self, values, *, long=False, **attributes):
        """A list of bytes is an R list, of str a character vector; an array is numeric or integer."""
        if isinstance(values, np.ndarray):
            kind = {"f": 14, "i": 13, "b": 10}[values.dtype.kind]
            body = values.astype(">f8" if kind == 14 else ">i4").tobytes()
        elif all(isinstance(value, bytes) for value in values):
            kind, body = 19, b"".join(values)
        else:
            kind, body = 16, b"".join(map(self.characters, values))
        length = struct.pack(">iq", -1, len(values)) if long else struct.pack(">i", len(values))
        attributes = {name.rstrip("_").replace("_", "."): value for name, value in attributes.items()}
        tail = self.pairs(attributes) if attributes else b""
        return struct.pack(">i", kind | bool(attributes) << 9) + length + body + tail

    def characters(self, text):
        if text is None:
            return struct.pack(">ii", 9, -1)
        return struct.pack(">ii", 9, len(text.encode())) + text.encode()

    def symbol(self, name):
        return struct.pack(">i", 1) + self.characters(name)

    def pairs(self, items):
        cells = (struct.pack(">i", 2 | 1 << 10) + self.symbol(tag) + item for tag, item in items.items())
        return b"".join(cells) + self.NULL

    def compact(self, name, state):
        return struct.pack(">ii", 238, 2) + self.symbol(name) + self.NULL + state + self.NULL

    def sequence(self, length):
        return self.compact("compact_intseq", self.vector(np.array([length, 1.0, 1.0])))

    def as_character(self, numbers):
        return self.compact("deferred_string", struct.pack(">i", 2) + numbers + self.vector(np.array([0])))

    def matrix(self, values, rows=NULL, columns=NULL, **options):
        shape, names = self.vector(np.array(values.shape)), self.vector([rows, columns])
        return self.vector(values.ravel(order="F"), dim=shape, dimnames=names, **options)

    def factor(self, codes, levels):
        return self.vector(np.array(codes), levels=self.vector(levels), class_=self.vector(["factor"]))

    def frame(self, n_rows, columns, row_names=None):
        return self.vector(
            list(columns.values()),
            names=self.vector(list(columns)),
            class_=self.vector(["data.frame"]),
            row_names=row_names or self.vector(np.array([-(2**31), -n_rows])),
        )

    def rds(self, item):
        return b"X\n" + struct.pack(">iiii", 3, 0x040200, 0x030500, 5) + b"UTF-8" + item

    def save(self, path, compress=gzip.compress, **objects):
        path.write_bytes(compress(b"RDX3\n" + self.rds(self.pairs(objects))))
        return path


@pytest.fixture
def r():
    return RWriter()


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def calls():
    """23 samples by 9 variants, with missing calls."""
    return np.random.default_rng(1).choice([0, 1, 2, np.nan], (23, 9), p=[0.4, 0.3, 0.2, 0.1])


@pytest.fixture
def write_bed(write):
    def write_bed(calls, *, padding=0, bim=None):
        n_samples, n_variants = calls.shape
        data = bytearray(b"\x6c\x1b\x01")
        for column in calls.T:
            codes = [{2: 0, 1: 2, 0: 3}.get(call, 1) for call in column] + [padding] * (-n_samples % 4)
            data += bytes(sum(codes[at + k] << 2 * k for k in range(4)) for at in range(0, len(codes), 4))
        write("g.fam", "".join(f"f{row} s{row} 0 0 1 -9\n" for row in range(n_samples)))
        write("g.bim", bim or "".join(f"1\tv{j}\t0\t{j + 1}\tA\tG\n" for j in range(n_variants)))
        return write("g.bed", bytes(data))

    return write_bed


@pytest.fixture
def stored(tmp_path):
    """Convert a file and open its store."""
    stores = []

    def stored(path, **options):
        target = tmp_path / "stores" / f"{len(stores)}.h5"
        convert(path, target, **options)
        stores.append(Store(target))
        return stores[-1]

    return stored


@pytest.fixture(params=["interpreted", "compiled"])
def either_kernel(request, monkeypatch):
    monkeypatch.setattr(cells, "COMPILE_FROM_BYTES", 0 if request.param == "compiled" else 1 << 60)


@pytest.fixture
def fuzz(monkeypatch):
    """Damage a sound file again and again. Reading it must give a result or a message, and must give both."""
    monkeypatch.setattr(isolation, "CAN_FORK", False)  # a fork for each of thousands of reads would take a minute

    def fuzz(path, *readers, trials=100, start=0, alphabet=b'\n\r\t ,;:/|"#-.e0129AC\xff', in_place=False):
        rng, sound, refused = np.random.default_rng(0), path.read_bytes(), 0
        for _ in range(trials):
            data = bytearray(sound)
            for at in rng.integers(start, len(data), size=rng.integers(1, 3)):
                removed, added = (1, 1) if in_place else rng.integers((3, 2))
                data[at : at + removed] = bytes(rng.choice(list(alphabet), added).tolist())
            path.write_bytes(data)
            for read in readers:
                try:
                    read(path)
                except InputError:
                    refused += 1
        path.write_bytes(sound)
        assert 0 < refused < trials * len(readers)

    return fuzz
