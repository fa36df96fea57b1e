"""What the reader of a format provides if its variants can be read in any order, where they lie."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Integers, spans
from gxeflow.errors import InputError
from gxeflow.files.matrix import RUN_VALUES
from gxeflow.genotypes.encoding import Encoding, from_dosages
from gxeflow.genotypes.formats.sites import Site, Sites
from gxeflow.genotypes.formats.source import Description, Source
from gxeflow.genotypes.regions import Regions
from gxeflow.genotypes.variants import Variants, count_by_chromosome

SITES_IN_A_PAGE = 1 << 16
REMAKE_INDEX = "make it anew, or delete it, as it is not needed"

_of_thread = threading.local()


def stale_index(index: Path, source: Path) -> InputError:
    return InputError(f"is not the index of {source.name} as it is now; {REMAKE_INDEX}", file=index)


@dataclass(frozen=True)
class Page:
    """Some of a file's variants in its order, with their `Sites.addresses`."""

    variants: Variants
    addresses: Integers

    def __len__(self) -> int:
        return len(self.addresses)

    def take(self, places: slice | Integers) -> "Page":
        return Page(self.variants.take(places), self.addresses[places])


class InPlace(ABC):
    """A reader of a file's variants in any order. Opening one reads no more than the file's header.

    Attributes:
        n_samples, n_sites: As the header gives them.
        index: The file's own index, if it has one by which regions can be found.
        seeks_slowly: Whether a thread should take its share of the variants in one piece.
        has_split_sites: Whether some site has several alternate alleles. Whoever holds the pages sets this.
    """

    path: Path
    n_samples: int
    n_sites: int
    encoding: Encoding
    index: Path | None = None
    seeks_slowly = has_split_sites = False

    @abstractmethod
    def describe(self) -> Description:
        """Describe the file with its sample IDs, which reading the values does not need."""

    @abstractmethod
    def sites(self, regions: Regions | None) -> Iterator[Site]:
        """Yield the sites in the file's order: all, or at least those in the regions."""

    @abstractmethod
    def decode(self, page: Page, out: NDArray[Any]) -> None:
        """Write each variant's row in `encoding`. Many threads may do so at once."""

    def marked_haploid(self, page: Page) -> Flags:
        """Flag the samples that the file says have one copy of the page's only variant."""
        return np.zeros(self.n_samples, dtype=bool)

    def pages(self, regions: Regions | None = None) -> Iterator[Page]:
        sites = self.sites(regions)
        while len(some := Sites(islice(sites, SITES_IN_A_PAGE))):
            yield Page(some.variants(), some.addresses())

    def fault(self, page: Page, row: int, cause: str) -> InputError:
        variants = page.variants
        assert variants.chromosome is not None and variants.position is not None
        place = f"variant {variants.ids[row]} at {variants.chromosome[row]}:{variants.position[row]}"
        return InputError(cause, file=self.path, place=place)

    def own_reader(self, open_one: Callable[[], Any]) -> Any:
        """A library's reader for this thread, which keeps only that of the file that it read last."""
        if getattr(_of_thread, "owner", None) is not self:
            _of_thread.owner = _of_thread.reader = None
            _of_thread.reader, _of_thread.owner = open_one(), self
        return _of_thread.reader

    def as_source(self) -> Source:
        """The file as a `Source` of all its variants in order, with their labels in memory."""
        description, pages = self.describe(), list(self.pages())
        self.has_split_sites = any((page.addresses[:, 1] > 1).any() for page in pages)
        counts: Counter[str] = Counter()
        for page in pages:
            counts.update(np.asarray(page.variants.chromosome).tolist())

        def runs() -> Iterator[NDArray[Any]]:
            for page in pages:
                for some in map(page.take, spans(len(page), max(1, RUN_VALUES // self.n_samples))):
                    rows = np.empty((len(some), self.encoding.row_width(self.n_samples)), self.encoding.dtype)
                    self.decode(some, rows)
                    yield from_dosages(rows) if self.encoding is Encoding.DOSAGES else rows

        return Source(
            self.path,
            replace(description, n_variants=counts.total(), chromosomes=count_by_chromosome(counts)),
            lambda: Variants.concatenate([page.variants for page in pages]),
            runs,
            packed=self.encoding is Encoding.CALLS,
        )
