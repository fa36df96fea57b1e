rule report:
    """One page that opens offline, and its figures as files."""
    input:
        study.tables,
    output:
        paths.report,
    log:
        paths.log("report"),
    conda:
        study.environment("report")
    threads: study.threads("report")
    resources:
        **study.resources("report"),
    params:
        job=study.job("report"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
