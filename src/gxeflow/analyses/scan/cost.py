"""The memory and time of a scan, which the planner needs before anything is fitted."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gxeflow.analyses.cost import (
    BYTES_PER_SECOND,
    CUDA_BYTES,
    DECODED_PER_SECOND,
    FEEDING_SECONDS,
    GPU_OPERATIONS_PER_SECOND,
    OPERATIONS_PER_SECOND,
    TORCH_BYTES,
    Cost,
)
from gxeflow.analyses.scan.null_model import curved_exposures
from gxeflow.analyses.scan.tests import chosen
from gxeflow.analyses.statistics import KNOTS
from gxeflow.cohort.variables import Context
from gxeflow.genotypes.blocks import RUN_BYTES, USUAL_BLOCK_SIZE, Block
from gxeflow.linalg.memory import GB

# A scan takes its traits in as few passes as keep their weights within this much memory.
HOST_BYTES = 8 * GB
BYTES_PER_WEIGHT = 17  # in float64, as int8 slices, and in the basis that they are made from
BYTES_PER_COARSE_WEIGHT = 8.8  # the same on average, where most are in float32 and one slice, which a card holds twice
COARSE_FROM_SAMPLES = 20_000
MOST_RUNS_HELD = 6  # on the host, while their suspects wait for a refit

STORED_BYTES, COARSE_STORED_BYTES = 102, 78  # of one test


def _count_terms(context: Context) -> int:
    return max(1, len(context.exposure_levels) - 1) + len(context.others)


def count_null_columns(context: Context, options: Mapping[str, Any]) -> int:
    """Count the most columns that the model without the variant has."""
    terms = _count_terms(context)
    null_columns = 1 + terms + len(context.covariates.names) * (1 + options["exposure_by_covariates"] * terms)
    null_columns += len(curved_exposures(context, options)) * (1 + len(KNOTS)) + options["predictions"]
    null_columns += len(options["condition"]) * (1 + terms)
    return null_columns + options["exposure_by_covariates"] * math.comb(len(context.exposures), 2)


def count_weights(context: Context, options: Mapping[str, Any]) -> int:
    """Count the most columns that one trait adds to a scan's matrix of weights."""
    terms, null_columns = _count_terms(context), count_null_columns(context, options)
    return sum(test.count_weights(terms, null_columns) for test in chosen(options["tests"])) + 2 * len(context.others)


def weight_bytes(n_samples: int, n_weights: int) -> float:
    is_mostly_coarse = n_samples >= COARSE_FROM_SAMPLES and n_weights >= 64
    return n_samples * n_weights * (BYTES_PER_COARSE_WEIGHT if is_mostly_coarse else BYTES_PER_WEIGHT)


def cost(n_samples: int, n_weights: Sequence[int], blocks: Sequence[Block], *, on_gpu: bool, decodes: bool) -> Cost:
    """Estimate a job that scans the blocks, for traits that have `n_weights` weights each."""
    n_variants, entries = sum(block.n_variants for block in blocks), n_samples * sum(n_weights)
    genotype_bytes = n_variants * n_samples * max(block.encoding for block in blocks).bytes_per_value
    held = min(HOST_BYTES, sum(weight_bytes(n_samples, one) for one in n_weights)) + 24 * n_samples * max(n_weights)
    n_held = max(min(n_variants, USUAL_BLOCK_SIZE), *(one.n_variants for one in blocks))
    held += (
        STORED_BYTES * len(n_weights) * (4 * n_held + 2 * min(n_variants, MOST_RUNS_HELD * USUAL_BLOCK_SIZE) * on_gpu)
    )
    memory = TORCH_BYTES + (CUDA_BYTES if on_gpu else 0) + held + 4 * min(RUN_BYTES, genotype_bytes)
    operations = 2 * n_variants * entries
    seconds = FEEDING_SECONDS if on_gpu else operations / OPERATIONS_PER_SECOND
    serial = genotype_bytes / BYTES_PER_SECOND + (operations / GPU_OPERATIONS_PER_SECOND if on_gpu else 0)
    if decodes:  # a compressed file has about a sixth of those bytes
        seconds += n_variants * n_samples / DECODED_PER_SECOND
        serial -= 5 / 6 * genotype_bytes / BYTES_PER_SECOND
    written = (
        ((COARSE_STORED_BYTES if n_samples >= COARSE_FROM_SAMPLES else STORED_BYTES) + 10) * n_variants * len(n_weights)
    )
    return Cost(memory, seconds, serial, int(on_gpu), disk_bytes=written, decodes=decodes)
