# From the user's genotype files to blocks of variants. Each checkpoint decides which jobs follow it.

job = study.job(tasks.Convert)


rule convert:
    """Convert a genotype file to an HDF5 store. A .bed is only counted, and a BGEN, PGEN or indexed VCF indexed."""
    input:
        genotypes=job.user_files,
    output:
        store=job.output(tasks.Convert.store),
    log:
        job.log,
    priority: 4  # every analysis waits for the genotypes
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Look)


checkpoint look:
    """Look briefly for relatives, and for ancestry that the covariates lack."""
    input:
        genotypes=job.input(tasks.Convert.store),
    output:
        impression=job.output(tasks.Look.impression),
    log:
        job.log,
    priority: 4
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Kinship)


checkpoint kinship:
    """Find the related pairs of samples, if the look has seen some or the config asks."""
    input:
        genotypes=job.input(tasks.Convert.store),
    output:
        pairs=job.output(tasks.Kinship.pairs),
    log:
        job.log,
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.CutBlocks)


checkpoint cut_blocks:
    """Apply QC, and cut each chromosome into blocks."""
    input:
        genotypes=job.input(tasks.Convert.store),
    output:
        blocks=job.output(tasks.CutBlocks.blocks),
    log:
        job.log,
    priority: 5
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Ancestry)


checkpoint ancestry:
    """Find principal components, which join the covariates, and clusters, which become sample sets."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        components=job.output(tasks.Ancestry.components),
    log:
        job.log,
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.SharedAncestry)


checkpoint shared_ancestry:
    """Find the components that the covariates lack, and that both ends of the genome show."""
    input:
        genotypes=job.input(tasks.Convert.store),
    output:
        components=job.output(tasks.SharedAncestry.components),
    log:
        job.log,
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command
