rule scan_null:
    """Each trait's model without the variant."""
    output:
        paths.null_fits("{group}"),
    log:
        paths.log("scan_null", "{group}"),
    conda:
        study.environment("scan_null")
    threads: study.threads("scan_null")
    resources:
        **study.resources("scan_null"),
    params:
        job=study.job("scan_null"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"


rule scan:
    """Test a chunk of variants against a group of traits and exposures, in one pass."""
    input:
        study.chunk_stores,
        paths.null_fits("{group}"),
    output:
        paths.scanned("{group}", "{chunk}"),
    log:
        paths.log("scan", "{group}", "{chunk}"),
    conda:
        study.environment("scan")
    threads: study.threads("scan")
    resources:
        **study.resources("scan"),
    params:
        job=study.job("scan"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"


rule scan_table:
    """One trait's and exposure's GWAS-SSF files, lead variants and inflation."""
    input:
        study.scanned,
    output:
        paths.scan_digest("{table}"),
    log:
        paths.log("scan_table", "{table}"),
    conda:
        study.environment("scan_table")
    threads: study.threads("scan_table")
    resources:
        **study.resources("scan_table"),
    params:
        job=study.job("scan_table"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
