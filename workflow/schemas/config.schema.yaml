$schema: https://json-schema.org/draft/2020-12/schema
title: gxeflow configuration
type: object
additionalProperties: false
required: [genotypes, phenotypes, traits, exposures, analyses]

# A key that names a file has a `format`, which puts the file's content into the keys of the jobs that are given it.
# Genotypes and tables of samples, which may be globs, have none: the planner reads them, and hashes what it finds.

properties:
  genotypes: &some_names
    description: Genotype files, as a path, a glob or a list of them.
    type: array
    items: {type: string, minLength: 1}
    minItems: 1
    uniqueItems: true
  phenotypes:
    <<: *some_names
    description: Tables of traits, exposures and covariates, joined on sample ID.
  traits:
    <<: *some_names
    description: Columns to explain.
  exposures:
    <<: *some_names
    description: Columns that may interact with genotype. Every trait is run with every exposure. It may be empty for a scan that tests `variance`.
    minItems: 0
  analyses:
    <<: *some_names
    description: What to estimate.
    items: {type: string, enum: [ols, monsterlm, robust, scan, partition, joint, scores, sets]}
  covariates:
    <<: *some_names
    description: Columns to adjust for. Text columns become indicators.
    minItems: 0
    default: []
  variants:
    description: A .bim, .pvar or table that gives chromosomes, positions and alleles to matrices that lack them.
    format: path
    type: [string, "null"]
    default: null
  sample_file:
    description: The .sample of BGEN files that have none under a usual name. Of several, each file takes the one with its number of samples.
    type: [array, "null"]
    items: {type: string, minLength: 1}
    default: null
  autosomes:
    description: How many the species has. The next four numbers are X, Y, XY and MT. Null is 22, unless the genotypes show otherwise.
    type: [integer, "null"]
    minimum: 1
    default: null
  prevalence:
    description: For diseases whose cases were oversampled, each one's share of cases in the population.
    type: object
    additionalProperties: {type: number, exclusiveMinimum: 0, exclusiveMaximum: 1}
    default: {}
  trait_types:
    description: "Traits, each with its type, such as `{pain: {type: ordinal}, cad: {type: survival, time: cad_age}}`. One that is not listed is binary if it has two values, and else quantitative."
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      required: [type]
      properties:
        type: {type: string, enum: [quantitative, binary, survival, ordinal, count]}
        time: {type: string, minLength: 1}
        entry: {type: [string, "null"], minLength: 1}
        offset: {type: [string, "null"], minLength: 1}
    default: {}
  derive:
    description: "New columns, each from an expression of others, such as `{log_crp: log(crp)}`."
    type: object
    additionalProperties: {type: string, minLength: 1}
    default: {}
  strata:
    <<: *some_names
    description: Columns within each of whose levels every analysis is run again.
    minItems: 0
    default: []
  annotations:
    description: For `partition`, up to 100 names, each with a BED file of regions or a list of variant IDs.
    format: path
    type: object
    additionalProperties: {type: string, minLength: 1}
    default: {}
  scores:
    description: For `scores`, up to 1,000 names, each with a file of weights from the PGS Catalog or for PLINK's --score, or with a column of the tables.
    format: scores
    type: object
    additionalProperties: {type: string, minLength: 1}
    default: {}
  genes:
    description: A GTF, GFF or BED file, to name the genes near a scan's leads, and to give `sets` its regions.
    format: path
    type: [string, "null"]
    minLength: 1
    default: null
  output:
    description: The folder for results, logs and intermediate files.
    type: string
    minLength: 1
    default: results

  tables:
    description: Settles what a table leaves ambiguous.
    type: object
    additionalProperties: false
    properties:
      id_column:
        description: The column of sample IDs, where its name is not a usual one.
        type: [string, "null"]
        default: null
      missing:
        description: Further codes or labels for a missing value, in every column. Once this is set, -9 is missing only if listed, and `[]` makes every number a value.
        type: [array, "null"]
        items: {type: string}
        default: null
      decimal:
        description: The decimal mark.
        type: [string, "null"]
        enum: [".", ",", null]
        default: null
      separator:
        description: The character between fields.
        type: [string, "null"]
        default: null
      encoding:
        description: The text encoding, by its name in Python.
        type: [string, "null"]
        default: null
      categorical:
        description: Columns to treat as categories even though they hold numbers.
        type: array
        items: {type: string}
        default: []
      numeric:
        <<: *some_names
        description: Columns to take as quantities, even though their numbers look like codes, or have labels in a Stata, SPSS or SAS file.
        minItems: 0
        default: []
      reference:
        description: "Columns of categories, each with the level that the others are compared with, such as `{diet: meat}`."
        type: object
        additionalProperties: {type: string, minLength: 1}
        default: {}
      sheet:
        description: The sheet to read, in the workbooks that have one of this name.
        type: [string, "null"]
        default: null
      visit_column:
        description: The column of each row's time, in a table that has several rows for a sample.
        type: [string, "null"]
        minLength: 1
        default: null

  samples:
    description: Which samples every analysis uses. These apply in the order below, before QC.
    type: object
    additionalProperties: false
    properties:
      keep: {description: A file of the only IDs to use., format: path, type: [string, "null"], default: null}
      drop: {description: A file of IDs to leave out., format: path, type: [string, "null"], default: null}
      where:
        description: "A condition that the samples must meet, such as `age >= 40 and sex == 'F'`."
        type: [string, "null"]
        minLength: 1
        default: null
      kinship:
        description: KING kinship tables, as paths or globs; `auto`, to compute one from `genotypes`; or `none`. Null looks for relatives, and computes one if there are any.
        type: [array, "null"]
        items: {type: string}
        default: null
      relatives:
        description: With `keep`, `robust` and `scan` keep relatives and allow for them. `partition` and `joint` always drop them. Null keeps those that the study finds itself, and drops those of a `kinship` that is set.
        type: [string, "null"]
        enum: [drop, keep, null]
        default: null
      sex:
        description: A column of male and female, or of 1 for a male. Null takes the .fam, .psam or .sample, or the calls on X.
        type: [string, "null"]
        minLength: 1
        default: null
      kinship_cutoff:
        description: Where relatives are dropped, no pair that is left has a higher kinship. The default parts second from third degree.
        type: number
        minimum: 0
        maximum: 0.5
        default: 0.0884

  qc:
    description: Which variants are kept. The limits apply to allele counts and dosages only.
    type: object
    additionalProperties: false
    properties:
      maf:
        description: The lowest minor allele frequency.
        type: number
        minimum: 0
        maximum: 0.5
        default: 0.01
      missing:
        description: The highest share of missing calls.
        type: number
        minimum: 0
        maximum: 1
        default: 0.05
      info:
        description: The lowest imputation quality, computed from the dosages.
        type: number
        minimum: 0
        maximum: 1
        default: 0
      hwe:
        description: The lowest Hardy–Weinberg p-value. It is not applied to X, Y or MT.
        type: number
        minimum: 0
        maximum: 1
        default: 0
      filter:
        description: "`pass` leaves out the sites that failed a VCF's or a .pvar's FILTER, and `all` uses them."
        type: string
        enum: [pass, all]
        default: pass
      keep: {description: A file of the only variant IDs to use., format: path, type: [string, "null"], default: null}
      drop: {description: A file of variant IDs to leave out., format: path, type: [string, "null"], default: null}
      regions:
        description: The only regions to use, each such as `16:53700000-54200000`, `22`, `1-22`, or a BED file.
        format: regions
        type: array
        items: {type: string, minLength: 1}
        default: []
      ld_r2:
        description: Prune variants until no pair in a window has a higher r². Null prunes none. The scan still tests all.
        type: [number, "null"]
        exclusiveMinimum: 0
        exclusiveMaximum: 1
        default: null
      ld_window:
        description: The variants in one window.
        type: integer
        minimum: 2
        maximum: 10000
        default: 1000
      ld_step:
        description: The variants by which the window moves.
        type: integer
        minimum: 1
        default: 50
  block_size:
    description: The most variants in one regression. Null is 25,000 for `ols` and `monsterlm`, and lets `robust`, `partition` and `joint` choose.
    type: [integer, "null"]
    minimum: 1
    default: null
  block_borders:
    description: "`even` cuts blocks of one size. `low_ld` moves each border to the weakest LD nearby."
    type: string
    enum: [even, low_ld]
    default: even

  ancestry:
    description: Principal components of the genotypes, and clusters of samples on them.
    type: object
    additionalProperties: false
    properties:
      components:
        description: How many components to add to the covariates. Null adds those that the genotypes show and the covariates lack, up to 20.
        type: [integer, "null"]
        minimum: 0
        maximum: 100
        default: null
      clusters:
        description: How many clusters to find. Each variance analysis is then also run in each.
        type: integer
        minimum: 0
        maximum: 50
        default: 0
      variants:
        description: The most variants that the components are taken from, evenly spaced among those that QC leaves.
        type: integer
        minimum: 1
        default: 100000
      smallest_cluster:
        description: The fewest samples of a cluster that is analysed on its own.
        type: integer
        minimum: 10
        default: 100
      seed:
        description: The seed of the random starts.
        type: integer
        minimum: 0
        default: 1

  robust:
    description: The recommended estimator of variance.
    type: object
    additionalProperties: false
    properties:
      missing:
        description: "`exact` fits each trait on its own samples. `shared` weights them, so that all traits share one A. `auto` is `exact` for up to four sample sets."
        type: string
        enum: [auto, exact, shared]
        default: auto
      null_traits:
        description: How many traits without G×E to simulate from each real one, as a check. Null leaves the check to the probes, or without them is 20.
        type: [integer, "null"]
        minimum: 0
        maximum: 1000
        default: null
      ridge:
        description: Scales the penalties on the variants, whose geometric mean is 8 times this for each sample. It must be above 0.
        type: number
        minimum: 0
        maximum: 1000
        default: 0.5
      calibrate:
        description: Balance the penalties, measure with probes how often the blocks count each component's variance, and divide by that.
        type: boolean
        default: true

  ols:
    description: The design of the `ols` analysis.
    type: object
    additionalProperties: false
    properties:
      intercept: {description: Include a constant., type: boolean, default: true}
      interaction: {description: Include G×E., type: boolean, default: true}
      environment: {description: Include the exposure., type: boolean, default: true}
      normalize:
        description: The terms to rank-normalise.
        type: array
        items: {type: string, enum: [G, GxE, E]}
        uniqueItems: true
        default: []

  scan:
    description: The per-variant tests.
    type: object
    additionalProperties: false
    properties:
      genotypes:
        description: Other files for the scan and the scores, such as imputed ones beside array data.
        type: [array, "null"]
        items: {type: string, minLength: 1}
        default: null
      errors:
        description: Sandwich standard errors, or those of the model.
        type: string
        enum: [robust, model]
        default: robust
      exposure_by_covariates:
        description: Adjust for each covariate × exposure. GEM and PLINK 2 do not.
        type: boolean
        default: true
      min_cell_count:
        description: The fewest copies of either allele that each exposure group must have.
        type: number
        minimum: 0
        default: 10
      lead_p:
        description: The largest p-value of a lead variant.
        type: number
        exclusiveMinimum: 0
        maximum: 1
        default: 5.0e-8
      clump_kb:
        description: A lead variant takes the weaker ones within this distance, if they are in LD with it.
        type: number
        minimum: 0
        default: 500
      clump_r2:
        description: The least r² with a lead that counts as LD. 0 clumps by distance alone.
        type: number
        minimum: 0
        maximum: 1
        default: 0.1
      condition:
        description: IDs of up to 100 variants to adjust for, each with its interaction.
        type: array
        items: {type: string, minLength: 1}
        uniqueItems: true
        default: []
      genome_assembly:
        description: The assembly to name in the metadata, such as GRCh38.
        type: string
        default: NR
      chunk_size:
        description: The most variants in one job, unless a single block has more. Null is 250,000, or on a machine with cards one job for each.
        type: [integer, "null"]
        minimum: 1
        default: null
      refit:
        description: For a trait that is not quantitative, run its regression to convergence for large effects and possible hits. False gives GEM's numbers.
        type: boolean
        default: true
      exposure_curve:
        description: Adjust for a spline in a continuous exposure. Null follows `exposure_by_covariates`.
        type: [boolean, "null"]
        default: null
      scale:
        description: "`rank` rank-normalises each quantitative trait."
        type: string
        enum: [raw, rank]
        default: raw
      x_males:
        description: The dose of a male's allele on X.
        type: integer
        enum: [2, 1]
        default: 2
      adjust_exposures:
        description: Test each exposure's interaction given those of the others, for up to 12, in the samples that have them all.
        type: boolean
        default: false
      predictions:
        description: Adjust each chromosome's scan for what `robust` predicts of the trait from the others. That gains power, and takes longer.
        type: boolean
        default: false
      tests:
        description: Further tests of each variant, in the same pass.
        type: array
        items: {type: string, enum: [variance, curve, 3df, two_step]}
        uniqueItems: true
        default: []

  sets:
    description: The sets of rare variants.
    type: object
    additionalProperties: false
    properties:
      file:
        description: A BED file of named regions, or regenie's set list. Null takes `genes`, or else the genes of the `annotation`.
        format: path
        type: [string, "null"]
        minLength: 1
        default: null
      annotation:
        description: regenie's annotation file, for the `masks`.
        format: path
        type: [string, "null"]
        minLength: 1
        default: null
      masks:
        description: "Names, each with the annotations that it includes, such as `{damaging: [LoF, missense]}`."
        type: object
        additionalProperties: {type: array, items: {type: string, minLength: 1}, minItems: 1}
        default: {}
      maf:
        description: The highest minor allele frequency in a set. `qc.maf`, pruning and `scan.min_cell_count` do not apply.
        type: number
        exclusiveMinimum: 0
        maximum: 0.5
        default: 0.01
      genotypes:
        description: Other files for the sets alone, such as exomes. Null takes `scan.genotypes`, or else `genotypes`.
        type: [array, "null"]
        items: {type: string, minLength: 1}
        default: null

  device:
    description: Where to solve. `auto` takes GPUs under Slurm, and otherwise those that are visible.
    type: string
    enum: [auto, cpu, cuda]
    default: auto
  gram_on:
    description: "`cpu` builds and stores A in CPU jobs. `gpu` builds and solves it in one job, and never writes it. `auto` takes `cpu` for an analysis whose stored files are modest."
    type: string
    enum: [auto, cpu, gpu]
    default: auto
  gpu_memory_gb:
    description: The memory of one card. Null asks NVML, or on a cluster takes `slurm.gpu_memory_gb`.
    type: [number, "null"]
    exclusiveMinimum: 0
    default: null
  traits_per_job:
    description: The most traits that are solved together. 1 gives each its own jobs. Null is 32, or 256 in a scan on a GPU.
    type: [integer, "null"]
    minimum: 1
    default: null
  blocks_per_job:
    description: "The most blocks in one job. In a fused one, the parts that `robust` cuts a block into count as one, and null is one job for each card of this machine, and otherwise 16, or fewer to keep a CPU job short."
    type: [integer, "null"]
    minimum: 1
    default: null
  checkpoint_minutes:
    description: How often a long job saves its state.
    type: number
    minimum: 0
    default: 15

  slurm:
    description: The site's settings, for `--profile slurm`.
    type: object
    additionalProperties: false
    properties:
      cpu_partition:
        description: For jobs without a GPU. Null takes the cluster's default.
        type: [string, "null"]
        default: null
      gpu_partition:
        description: For jobs with GPUs. Null takes the cluster's default.
        type: [string, "null"]
        default: null
      gpu_model:
        description: The type of card, as `sinfo -o %G` names it. For a name with a hyphen, use `gpu_constraint`.
        type: [string, "null"]
        pattern: "^[A-Za-z0-9_.]+$"
        default: null
      gpu_constraint:
        description: Node features that GPU jobs require, as for `sbatch --constraint`.
        type: [string, "null"]
        default: null
      gpu_flag:
        description: "`gpus` sends `--gpus=a100:2`, and `gres` sends `--gres=gpu:a100:2`."
        type: string
        enum: [gpus, gres]
        default: gpus
      gpus_per_node:
        description: The most GPUs that one job asks for. What they cannot hold is streamed.
        type: integer
        minimum: 1
        default: 4
      gpu_memory_gb:
        description: The memory of one of the site's cards. The top-level `gpu_memory_gb` overrides it.
        type: number
        exclusiveMinimum: 0
        default: 16
      account:
        description: The account to charge.
        type: [string, "null"]
        default: null
