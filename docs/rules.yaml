# A study that has every rule, for `make rule-graph`. Its many small batches put `robust` on the fused route.
genotypes: chr*.bed
phenotypes: traits.tsv
traits: [trait1, trait2, trait3, trait4, trait5, trait6]
exposures: [exposure, smoker]
analyses: [robust, partition, monsterlm, scan, scores, sets]
strata: [sex]
traits_per_job: 1
genes: genes.bed
scores: {some: weights.txt}
samples: {kinship: auto, kinship_cutoff: 0.3}
ancestry: {components: 1}
qc: {ld_r2: 0.05}
scan: {condition: [sim1_1], predictions: true}
device: cpu
