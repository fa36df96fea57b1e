checkpoint cut_blocks:
    """Apply QC, and cut each chromosome into blocks."""
    input:
        study.all_stores,
    output:
        paths.block_list("{cut}"),
        paths.block_variants("{cut}"),
    log:
        paths.log("cut_blocks", "{cut}"),
    conda:
        study.environment("cut_blocks")
    threads: study.threads("cut_blocks")
    resources:
        **study.resources("cut_blocks"),
    params:
        job=study.job("cut_blocks"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"


rule design_model:
    """The recipe for one model's X: the order of its samples, its exposure and its fixed columns."""
    output:
        paths.recipe("{model}"),
    log:
        paths.log("design_model", "{model}"),
    conda:
        study.environment("design_model")
    threads: study.threads("design_model")
    resources:
        **study.resources("design_model"),
    params:
        job=study.job("design_model"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"


rule design_traits:
    """A batch of traits, prepared for one analysis and exposure."""
    output:
        paths.targets("{batch}"),
    log:
        paths.log("design_traits", "{batch}"),
    conda:
        study.environment("design_traits")
    threads: study.threads("design_traits")
    resources:
        **study.resources("design_traits"),
    params:
        job=study.job("design_traits"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
