# The regressions, on GPUs. `gram_on` chooses between the staged route, `solve`, and the fused one, `ab_solve`.

from gxeflow.launch.directives import read_count

job = study.job(tasks.Solve)


rule solve:
    """Solve A β = b by conjugate gradients, on as many GPUs as `ab_vectors` counted."""
    input:
        A=job.input(tasks.AbMatrix.matrix),
        b=job.input(tasks.AbVectors.vectors),
        gpu_count=job.input(tasks.AbVectors.gpu_count),
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
        design=job.input(tasks.DesignModel.design),
        traits=job.input(tasks.DesignTraits.targets),
        probes=job.input(tasks.Probes.probes),
        penalties=job.input(tasks.Balance.penalties),
        annotations=job.input(tasks.Annotate.marks),
    output:
        fit=job.output(tasks.Solve.fit),
    log:
        job.log,
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(gpus=lambda input: read_count(input.gpu_count)),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.AbSolve)


rule ab_solve:
    """Build and solve A for many blocks in one job, without writing it."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
        design=job.input(tasks.DesignModel.design),
        traits=job.input(tasks.DesignTraits.targets),
        probes=job.input(tasks.Probes.probes),
        penalties=job.input(tasks.Balance.penalties),
        annotations=job.input(tasks.Annotate.marks),
    output:
        receipt=job.output(tasks.AbSolve.receipt),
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
