"""A block of genotypes in memory, as the columns that designs are made from."""

import numpy as np
import torch

from gxeflow.linalg.codes import Codes
from gxeflow.linalg.columns import CodedColumns, Columns, DenseColumns
from gxeflow.linalg.kernels.packing import MISSING
from gxeflow.model.arrays import Floats


def columns_of(matrix: Floats, device: torch.device) -> Columns:
    """From [samples, variants] with NaN for a missing call. Hard calls are packed; other values are kept."""
    missing = np.isnan(matrix)
    if not (missing | (matrix == 0) | (matrix == 1) | (matrix == 2)).all():
        return DenseColumns.imputed(torch.from_numpy(np.ascontiguousarray(matrix.T)).to(device))
    n_samples, n_variants = matrix.shape
    codes = np.zeros((n_variants, -(-n_samples // 4), 4), np.uint8)
    codes.reshape(n_variants, -1)[:, :n_samples] = np.where(missing, MISSING, matrix).T
    packed = torch.from_numpy(codes[..., 0] | codes[..., 1] << 2 | codes[..., 2] << 4 | codes[..., 3] << 6)
    return CodedColumns.imputed(Codes.gather([(packed, torch.arange(n_samples))], (n_samples, n_variants), device))
