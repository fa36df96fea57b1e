# Sets of rare variants.

job = study.job(tasks.ListSets)


rule list_sets:
    """Find the variants of each set and mask."""
    input:
        lists=job.user_files,
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        sets=job.output(tasks.ListSets.sets),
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


job = study.job(tasks.FitSets)


rule fit_sets:
    """Test one chromosome's sets against a batch of traits and exposures."""
    input:
        sets=job.input(tasks.ListSets.sets),
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        receipt=job.output(tasks.FitSets.receipt),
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
