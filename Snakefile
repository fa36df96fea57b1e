include: "workflow/Snakefile"


# Without a rule of its own, this file would do nothing.
rule study:
    default_target: True
    input:
        rules.all.input,
