rule solve:
    """Conjugate gradients, on the number of GPUs in the count file."""
    input:
        unpack(study.vectors),
        stores=study.block_stores,
        recipe=paths.recipe("{model}"),
        targets=paths.targets("{batch}"),
        matrix=paths.matrix("{model}", "{block}"),
    output:
        paths.fit("{model}", "{block}", "{batch}"),
    log:
        paths.log("solve", "{model}", "{block}", "{batch}"),
    conda:
        study.environment("solve")
    threads: study.threads("solve")
    resources:
        **study.resources("solve"),
    params:
        job=study.job("solve"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"


rule ab_solve:
    """With `gram_on: gpu`: build and solve A for many blocks, without writing it."""
    input:
        study.tour_inputs,
    output:
        paths.tour_done("{tour}"),
    log:
        paths.log("ab_solve", "{tour}"),
    conda:
        study.environment("ab_solve")
    threads: study.threads("ab_solve")
    resources:
        **study.resources("ab_solve"),
    params:
        job=study.job("ab_solve"),
    shell:
        "gxeflow job {params.job:q} --threads {threads} --log {log:q}"
