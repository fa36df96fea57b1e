# The result tables and the report.

job = study.job(tasks.Genes)


rule genes:
    """Read the file of genes, for the leads and their regional plots."""
    input:
        genes=job.user_files,
    output:
        genes=job.output(tasks.Genes.genes),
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


job = study.job(tasks.Survey)


rule survey:
    """Measure in some blocks the LD that a scan's λ depends on."""
    input:
        genotypes=job.input(tasks.Convert.store),
        blocks=job.input(tasks.CutBlocks.blocks),
    output:
        survey=job.output(tasks.Survey.survey),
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


job = study.job(tasks.Summarize)


rule summarize:
    """Write the result tables, and a file that says that they are whole and come from the present inputs."""
    input:
        look=job.input(tasks.Look.impression),
        kinship=job.input(tasks.Kinship.pairs),
        blocks=job.input(tasks.CutBlocks.blocks),
        ancestry=job.input(tasks.Ancestry.components),
        shared_ancestry=job.input(tasks.SharedAncestry.components),
        design=job.input(tasks.DesignModel.design),
        traits=job.input(tasks.DesignTraits.targets),
        fits=job.input(tasks.Solve.fit),
        fused_fits=job.input(tasks.AbSolve.receipt),
        null_models=job.input(tasks.ScanNull.receipt),
        scans=job.input(tasks.ScanTable.summary),
        scan_files=job.input(tasks.ScanTable.receipt),
        differences=job.input(tasks.CompareStrata.receipt),
        genes=job.input(tasks.Genes.genes),
        survey=job.input(tasks.Survey.survey),
        matched=job.input(tasks.MatchScores.receipt),
        scores=job.input(tasks.ComputeScores.receipt),
        score_tests=job.input(tasks.FitScores.receipt),
        sets=job.input(tasks.ListSets.sets),
        set_tests=job.input(tasks.FitSets.receipt),
    output:
        done=job.output(tasks.Summarize.done),
        results=study.paths.results,
    log:
        job.log,
    retries: 0
    conda:
        job.conda
    threads: job.threads
    resources:
        **job.resources(),
    params:
        job=job.arguments,
    shell:
        job.command


job = study.job(tasks.Report)


rule report:
    """Write one page that opens offline, and its figures as files."""
    input:
        tables=job.input(tasks.Summarize.done),
        scans=job.input(tasks.ScanTable.summary),
        scan_points=job.input(tasks.ScanTable.points),
        differences=job.input(tasks.CompareStrata.summary),
        miami_plots=job.input(tasks.CompareStrata.receipt),
        genes=job.input(tasks.Genes.genes),
    output:
        page=job.output(tasks.Report.page),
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
