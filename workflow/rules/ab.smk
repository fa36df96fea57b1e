# The normal equations of one block, on the CPU. A never depends on a trait, so it has a job of its own.

job = study.job(tasks.AbMatrix)


rule ab_matrix:
    """Compute A = X′X / n, which every trait of a sample set shares."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
        design=job.input(tasks.DesignModel.design),
    output:
        A=job.output(tasks.AbMatrix.matrix),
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


job = study.job(tasks.AbVectors)


rule ab_vectors:
    """Compute b = X′y / n for a batch of traits, and count the GPUs that its solve needs."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
        design=job.input(tasks.DesignModel.design),
        traits=job.input(tasks.DesignTraits.targets),
    output:
        b=job.output(tasks.AbVectors.vectors),
        gpu_count=job.output(tasks.AbVectors.gpu_count),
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
