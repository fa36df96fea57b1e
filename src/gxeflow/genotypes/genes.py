"""Genes from a GTF, GFF or BED file, and which lie near a variant."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from gxeflow.arrays import Integers
from gxeflow.errors import InputError
from gxeflow.files.opening import format_suffix
from gxeflow.files.records import stored_as
from gxeflow.files.text.lines import decode, line_chunks, numbered_lines
from gxeflow.genotypes.blocks import CONTIGS
from gxeflow.genotypes.regions import read_bed
from gxeflow.genotypes.variants import chromosome_order, normalise_chromosome, sequence_of

MOST_GENES = 1_000_000
LONGEST_INTRON = 1_300_000
_ASSEMBLY = re.compile(r"(?i)(?<![a-z\d])(GRC[hm]\d\d|NCBI3[67]|hg\d\d|mm\d\d?|b3[678]|T2T)(?![a-z\d])")
_UCSC = {"hg18": "ncbi36", "hg19": "grch37", "hg38": "grch38", "mm10": "grcm38", "mm39": "grcm39"}
_UCSC |= {"b36": "ncbi36", "b37": "grch37", "b38": "grch38", "mm9": "ncbi37"}
_FEATURE = re.compile(rb"([^#\t][^\t]*)\t[^\t]*\t([^\t]*)\t(\d{1,15})\t(\d{1,15})\t[^\t]*\t([^\t]*)\t[^\t]*\t(.*)")
_GENE_TYPE = re.compile(rb"\w*gene")
_ATTRIBUTE = re.compile(r'(\w+)(?: +"([^"]*)"|[= ]([^;]*))')
_NAMES = ("gene_name", "gene", "Name", "gene_id", "ID")
_HUMAN_ACCESSION = re.compile(r"NC_0000(0[1-9]|1\d|2[0-4])\.\d+")  # as in RefSeq's files


class Gene(NamedTuple):
    """A gene, from its first position to its last. It counts as coding unless its file says otherwise."""

    name: str
    first: int
    last: int
    strand: str = ""
    is_coding: bool = True


@stored_as("Genes")
@dataclass(frozen=True)
class Genes:
    file: str
    by_chromosome: dict[str, list[Gene]]

    @classmethod
    def read(cls, path: Path, assembly: str = "") -> "Genes":
        """Read the genes of a GTF, GFF or BED file, unless its header names another `assembly`.

        Entries of one name that overlap, as a gene's transcripts do, become one.
        """
        lines = [line for _, line in islice(numbered_lines(path), 1000)]
        header = " ".join(decode(line) for line in lines if line.startswith((b"#", b"track")))
        require_assembly(path, header, assembly)
        if format_suffix(path) in (".gtf", ".gff", ".gff3") or any(map(_FEATURE.match, lines)):
            entries = _limited((one[:2] for one in _features(path, genes_only=True)), path)
            entries = entries or _limited(_transcripts(_features(path, genes_only=False)), path)
        else:
            entries = _limited(_named_regions(path), path)
        if not entries:
            raise InputError("names no genes", file=path)
        found: dict[str, list[Gene]] = {}
        latest: dict[tuple[str, str], int] = {}
        for chromosome, gene in sorted(entries):
            own = found.setdefault(chromosome, [])
            if (at := latest.get((chromosome, gene.name))) is not None and gene.first <= own[at].last:
                own[at] = own[at]._replace(last=max(own[at].last, gene.last))
            else:
                latest[chromosome, gene.name] = len(own)
                own.append(gene)
        return cls(str(path), found)

    def renamed(self, name_of: Callable[[str], str]) -> "Genes":
        """The same genes, with their chromosomes renamed to match those of the lead variants."""
        found: dict[str, list[Gene]] = {}
        for name, own in self.by_chromosome.items():
            found.setdefault(name_of(name), []).extend(own)
        return Genes(self.file, found)

    @cached_property
    def _bounds(self) -> dict[str, Integers]:
        return {name: np.array([gene[1:3] for gene in own]).T for name, own in self.by_chromosome.items()}

    def _sequence(self, chromosome: str) -> str:
        return chromosome if chromosome in self.by_chromosome else sequence_of(chromosome)

    def within(self, chromosome: str, first: float, last: float) -> list[Gene]:
        firsts, lasts = self._bounds.get(chromosome := self._sequence(chromosome), np.empty((2, 0)))
        return [self.by_chromosome[chromosome][at] for at in np.flatnonzero((firsts <= last) & (lasts >= first))]

    def nearest(self, lead: Mapping[str, Any]) -> dict[str, Any]:
        """The `gene` and `gene_distance` of a lead's row. Of equals, one that codes comes first, then the shortest."""
        chromosome, position = self._sequence(lead.get("chromosome", "")), lead.get("base_pair_location")
        if chromosome not in self._bounds or not position:
            return {}
        firsts, lasts = self._bounds[chromosome]
        distance = int(np.maximum(firsts - position, position - lasts).min().clip(0))
        equals = self.within(chromosome, position - distance, position + distance)
        best = min(equals, key=lambda gene: (not gene.is_coding, gene.last - gene.first))
        return {"gene": best.name, "gene_distance": distance}

    def warnings(self, chromosomes: Iterable[str]) -> list[str]:
        """A warning if the genes lie on none of the `chromosomes` that are scanned."""
        if not self.file or not (ours := set(map(self._sequence, chromosomes))).isdisjoint(
            [*self.by_chromosome, CONTIGS]
        ):
            return []
        theirs, own = (", ".join(sorted(names, key=chromosome_order)[:5]) for names in (self.by_chromosome, ours))
        return [f"{self.file}: has the chromosomes {theirs}, and the scan {own or 'none'}, so no lead has a gene"]


NO_GENES = Genes("", {})


def _limited(entries: Iterator[tuple[str, Gene]], path: Path) -> list[tuple[str, Gene]]:
    if len(found := list(islice(entries, MOST_GENES + 1))) > MOST_GENES:
        raise InputError(f"has over {MOST_GENES:,} genes", file=path)
    return found


def require_assembly(path: Path, header: str, assembly: str) -> None:
    """Refuse a file whose header names another assembly. One that was lifted over names its own last."""
    spelt = re.sub(r"(?i)^(build ?)?(?=3[678]$)", "b", assembly)
    theirs, ours = (_ASSEMBLY.findall(text)[-1:] for text in (header, spelt))
    if theirs and ours and len({_UCSC.get(name.lower(), name.lower()) for name in (*theirs, *ours)}) > 1:
        cause = f"its header says {theirs[0]}, and the variants are on {assembly}; name a file of that assembly"
        raise InputError(cause, file=path)


def _transcripts(parts: Iterable[tuple[str, Gene, str]]) -> Iterator[tuple[str, Gene]]:
    """Join the exons of a file that has no lines for genes. One name may stand at several loci."""
    joined: dict[tuple[str, str, str], Gene] = {}
    for chromosome, part, transcript in parts:
        gene = joined.get(key := (chromosome, part.name, transcript), part)
        if max(gene.first - part.last, part.first - gene.last) > LONGEST_INTRON:
            yield chromosome, gene
            gene = part
        joined[key] = gene._replace(first=min(gene.first, part.first), last=max(gene.last, part.last))
    yield from ((chromosome, gene) for (chromosome, *_), gene in joined.items())


def _features(path: Path, *, genes_only: bool) -> Iterator[tuple[str, Gene, str]]:
    """Yield each line's chromosome, its extent as a gene, and any transcript that it is part of."""
    number = 0
    for chunk in line_chunks(path):
        for line in chunk.split(b"\n")[:-1]:
            number += 1
            if line.startswith((b"##FASTA", b">")):
                return
            if (
                (genes_only and b"gene\t" not in line)
                or line.startswith((b"#", b"track", b"browser"))
                or not line.strip()
            ):
                continue
            if not (fields := _FEATURE.match(line)):
                cause = (
                    "a line of a GTF or GFF file has nine fields between tabs, with its start and end in plain digits"
                )
                raise InputError(cause, file=path, place=f"line {number}")
            if not genes_only or _GENE_TYPE.fullmatch(fields[2]):
                yield from _gene(*map(decode, fields.groups()))


def _gene(
    chromosome: str, kind: str, first: str, last: str, strand: str, attributes: str
) -> Iterator[tuple[str, Gene, str]]:
    attributes = attributes[1:-1].replace('""', '"') if attributes.startswith('"') else attributes  # a spreadsheet's
    known = {key: quoted or unquote(plain.strip()) for key, quoted, plain in _ATTRIBUTE.findall(attributes)}
    if name := next(filter(None, map(known.get, _NAMES)), None):
        biotype = next(filter(None, map(known.get, ("gene_type", "gene_biotype", "biotype"))), "protein_coding")
        accession = _HUMAN_ACCESSION.fullmatch(chromosome)
        is_coding = biotype == "protein_coding" and kind not in ("pseudogene", "ncRNA_gene")
        gene = Gene(name, int(first), int(last), strand if strand in ("+", "-") else "", is_coding)
        yield normalise_chromosome(accession[1] if accession else chromosome), gene, known.get("transcript_id", "")


def _named_regions(path: Path) -> Iterator[tuple[str, Gene]]:
    for (chromosome, first, last), number, rest in read_bed(path):
        if not rest or not rest[0]:
            raise InputError(
                "a gene's name must follow its chromosome, start and end", file=path, place=f"line {number}"
            )
        yield chromosome, Gene(rest[0], first, last, next((cell for cell in rest[1:3] if cell in ("+", "-")), ""))
