# The G×E design: what X and y are, for any block. The tables reach these jobs through the plan's copy of them.

job = study.job(tasks.DesignModel)


rule design_model:
    """Make one model's design: its terms, the order of its samples, its exposure and its fixed columns."""
    output:
        design=job.output(tasks.DesignModel.design),
    log:
        job.log,
    priority: 3
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.DesignTraits)


rule design_traits:
    """Prepare a batch of traits for one analysis and exposure."""
    output:
        traits=job.output(tasks.DesignTraits.targets),
    log:
        job.log,
    priority: 2  # or the scan's many tables would keep the cores from it, and the card would wait
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Annotate)


rule annotate:
    """Mark the variants that each annotation holds."""
    input:
        annotations=job.user_files,
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        marks=job.output(tasks.Annotate.marks),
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


job = study.job(tasks.Probes)


rule probes:
    """Simulate traits with known answers from the whole genome, to calibrate one model's estimates."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
        design=job.input(tasks.DesignModel.design),
    output:
        probes=job.output(tasks.Probes.probes),
    log:
        job.log,
    priority: 2
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Balance)


rule balance:
    """Give each variant the ridge with which the blocks count it as often as any other, whatever its LD."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        penalties=job.output(tasks.Balance.penalties),
    log:
        job.log,
    priority: 1
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command
