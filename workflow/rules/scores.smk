# Polygenic scores.

job = study.job(tasks.MatchScores)


rule match_scores:
    """Find the variants that some files of weights list, and their alleles."""
    input:
        weights=job.user_files,
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        receipt=job.output(tasks.MatchScores.receipt),
    log:
        job.log,
    priority: 1  # or the scans' many tables would keep the cores from these, and the card would wait
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.ComputeScores)


rule compute_scores:
    """Work out every sample's scores, in one pass over the genotypes."""
    input:
        matched=job.input(tasks.MatchScores.receipt),
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        receipt=job.output(tasks.ComputeScores.receipt),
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


job = study.job(tasks.FitScores)


rule fit_scores:
    """Test each score against a batch of traits and exposures."""
    input:
        scores=job.input(tasks.ComputeScores.receipt),
        matched=job.input(tasks.MatchScores.receipt),
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        receipt=job.output(tasks.FitScores.receipt),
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
