checkpoint ancestry:
    """Principal components, which join the covariates, and clusters, which become sample sets."""
    input:
        study.all_stores,
        study.block_files,
    output:
        paths.ancestry("{ancestry}"),
    log:
        paths.log("ancestry", "{ancestry}"),
    conda:
        study.environment("ancestry")
    threads: study.threads("ancestry")
    resources:
        **study.resources("ancestry"),
    params:
        job=study.job("ancestry"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
