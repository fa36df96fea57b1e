"""The analyses, on arrays and on genotypes from anywhere.

`ols`, `monsterlm` and `robust` are regressions by block: `regression.py` says what such an analysis consists of, and
`driver.py` fits it. `partition` and `joint` go through the same blocks, but take only moments from them. `scan` tests
each variant, `scores` and `sets` test polygenic scores and sets of rare variants in the scan's model, and
`ancestry` finds the components that the others adjust for.

The module or `__init__.py` that states an analysis imports no torch, and SciPy only on use, since the Snakefile
reads its sizes and costs.
"""

from gxeflow.analyses import joint, monsterlm, ols, partition, robust

BLOCK_ANALYSES = {"ols": ols.ANALYSIS, "monsterlm": monsterlm.ANALYSIS, "robust": robust.ANALYSIS}
BLOCK_ANALYSES |= {"partition": partition.ANALYSIS, "joint": joint.ANALYSIS}
BEYOND_THE_SCAN = ("scores", "sets")
# Those whose blocks add up to a variance. The report leads with the first that a study has.
VARIANCE_ANALYSES = ("robust", "monsterlm")
