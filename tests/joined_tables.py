from gxeflow.cohort.join import join_cohort, load_tables


def load_cohort(genotypes, tables, names, options):
    return join_cohort(genotypes, load_tables(tables, names, options), names, options)
