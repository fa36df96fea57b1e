rule convert:
    """A genotype file to an HDF5 store, with each variant's moments."""
    input:
        study.genotype_files,
    output:
        paths.store("{store}"),
    log:
        paths.log("convert", "{store}"),
    conda:
        study.environment("convert")
    threads: study.threads("convert")
    resources:
        **study.resources("convert"),
    params:
        job=study.job("convert"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
