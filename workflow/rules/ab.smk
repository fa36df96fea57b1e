rule ab_matrix:
    """A = X'X / n, shared by every trait of a sample set."""
    input:
        stores=study.block_stores,
        recipe=paths.recipe("{model}"),
    output:
        paths.matrix("{model}", "{block}"),
    log:
        paths.log("ab_matrix", "{model}", "{block}"),
    conda:
        study.environment("ab_matrix")
    threads: study.threads("ab_matrix")
    resources:
        **study.resources("ab_matrix"),
    params:
        job=study.job("ab_matrix"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"


rule ab_vectors:
    """b = X'y / n, and the number of GPUs that the solve needs."""
    input:
        stores=study.block_stores,
        recipe=paths.recipe("{model}"),
        targets=paths.targets("{batch}"),
    output:
        paths.vectors("{model}", "{block}", "{batch}", "{hardware}"),
        paths.gpu_count("{model}", "{block}", "{batch}", "{hardware}"),
    log:
        paths.log("ab_vectors", "{model}", "{block}", "{batch}", "{hardware}"),
    conda:
        study.environment("ab_vectors")
    threads: study.threads("ab_vectors")
    resources:
        **study.resources("ab_vectors"),
    params:
        job=study.job("ab_vectors"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
