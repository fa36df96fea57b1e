"""Trying what a config says of genes and variants before the jobs that would read it, with no genotype read."""

from gxeflow.analyses.scores.matching import match
from gxeflow.analyses.sets.lists import list_sets
from gxeflow.genotypes.annotations import named_in
from gxeflow.genotypes.blocks import labels_of
from gxeflow.genotypes.genes import Genes
from gxeflow.genotypes.index import VariantIndex
from gxeflow.genotypes.matrix import read_genotypes
from gxeflow.genotypes.selection import require_named
from gxeflow.genotypes.variants import HUMAN, Variants
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.tasks import GenotypeSet


def try_references(plan: Plan) -> None:
    """Raise the first fault in `genes`, `scan.condition`, `annotations`, or the files of `scores` and `sets`."""
    config = plan.config
    if plan.genes:
        Genes.read(plan.genes.file.path, plan.genes.assembly)
    if config["variants"]:  # the files then get their names and places only as they are cut
        return

    def variants_in(files: GenotypeSet) -> list[Variants]:
        options = {"sample_file": config["sample_file"], "autosomes": plan.autosomes}
        return [read_genotypes(file.path, n_samples=file.convert.n_samples, **options).variants for file in files.files]

    if plan.condition:
        require_named(config["scan"]["condition"], variants_in(plan.scanned))
    if "partition" in config["analyses"] and (annotations := plan.files.get("annotations")):
        fitted = variants_in(plan.fitted)
        for file in annotations:
            named_in(file.path, fitted, plan.autosomes or HUMAN)
    assembly = config["scan"]["genome_assembly"]
    for analysis, blocking in plan.blockings_beyond.items():
        index = VariantIndex(map(labels_of, variants_in(blocking.genotypes)), plan.autosomes or HUMAN)
        for file in plan.files["scores"] if analysis == "scores" else ():
            match(file.path, assembly, index, None)
        if analysis == "sets":
            listing, annotation = (one.path if one else None for one in plan.set_files)
            list_sets(listing, annotation, config["sets"]["masks"], index, assembly)
