rule summarize:
    """The result tables."""
    input:
        study.prepared_after(checkpoints),
        study.fits_after(checkpoints),
    output:
        paths.results,
        study.summary_marker,
    log:
        paths.log("summarize"),
    retries: 0
    conda:
        study.environment("summarize")
    threads: study.threads("summarize")
    resources:
        **study.resources("summarize"),
    params:
        job=study.job("summarize"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
