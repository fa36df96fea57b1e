# The tests of single variants. A job that stores its work in pieces has a receipt for its output.

job = study.job(tasks.Condition)


rule condition:
    """Read the variants of `scan.condition`, which join the scans' null models."""
    input:
        genotypes=job.input(tasks.Convert.store),
    output:
        variants=job.output(tasks.Condition.variants),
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


job = study.job(tasks.FindMales)


rule find_males:
    """Find who has one X, from a column, the lists of samples, or the calls."""
    input:
        lists=job.user_files,
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        males=job.output(tasks.FindMales.males),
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


job = study.job(tasks.ScanNull)


rule scan_null:
    """Fit each trait's model without the variant."""
    input:
        conditions=job.input(tasks.Condition.variants),
    output:
        receipt=job.output(tasks.ScanNull.receipt),
    log:
        job.log,
    priority: 5  # so that the scan can start as soon as the blocks are cut
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Predict)


rule predict:
    """Find, for each chromosome, what `robust`'s fits of the others predict of a batch of traits."""
    input:
        design=job.input(tasks.DesignModel.design),
        traits=job.input(tasks.DesignTraits.targets),
        fits=job.input(tasks.Solve.fit),
        fused_fits=job.input(tasks.AbSolve.receipt),
    output:
        receipt=job.output(tasks.Predict.receipt),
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


job = study.job(tasks.Scan)


rule scan:
    """Test a chunk of variants against a batch of traits and exposures, in one pass."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
        conditions=job.input(tasks.Condition.variants),
        null_models=job.input(tasks.ScanNull.receipt),
        males=job.input(tasks.FindMales.males),
        predictions=job.input(tasks.Predict.receipt),
    output:
        receipt=job.output(tasks.Scan.receipt),
    log:
        job.log,
    priority: 5  # so that its tables are written while the card fits the regressions
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.ScanLabels)


rule scan_labels:
    """Spell the variants' names and places as the scans' files have them, once for all."""
    input:
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        labels=job.output(tasks.ScanLabels.labels),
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


job = study.job(tasks.ScanTable)


rule scan_table:
    """Write one trait's and exposure's GWAS-SSF files, and find its leads, their follow-up and its inflation."""
    input:
        tests=job.input(tasks.Scan.receipt),
        null_models=job.input(tasks.ScanNull.receipt),
        males=job.input(tasks.FindMales.males),
        labels=job.input(tasks.ScanLabels.labels),
        conditions=job.input(tasks.Condition.variants),
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        summary=job.output(tasks.ScanTable.summary),
        points=job.output(tasks.ScanTable.points),
        receipt=job.output(tasks.ScanTable.receipt),
    log:
        job.log,
    priority: job.longest_first
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.CompareStrata)


rule compare_strata:
    """Test whether each variant's interaction differs between two strata, and draw their Miami plot."""
    input:
        scans=job.input(tasks.ScanTable.summary),
        tests=job.input(tasks.Scan.receipt),
        labels=job.input(tasks.ScanLabels.labels),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        summary=job.output(tasks.CompareStrata.summary),
        receipt=job.output(tasks.CompareStrata.receipt),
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
