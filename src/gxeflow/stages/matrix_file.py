"""A on disk: a square dataset, of which only the chunks that touch the lower triangle take any space."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from gxeflow.io.hdf5 import create_file, open_file
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.workspace import Workspace

KIND = "A"
CHUNK = 256


def write_gram(path: Path, gram: Gram, provenance: Mapping[str, Any]) -> None:
    size = gram.matrix.size
    with create_file(path, KIND, provenance) as file:
        file.attrs["noise"] = gram.noise
        # Float32 adds far less error than a cheap A already has.
        dtype = torch.float32 if gram.noise else torch.float64
        stored = file.create_dataset("A", (size, size), f"f{dtype.itemsize}", chunks=(min(CHUNK, size),) * 2)
        for rows, panel in gram.matrix:
            stored[rows, : rows.stop] = panel.to("cpu", dtype).numpy()


def read_gram(path: Path, workspace: Workspace) -> Gram:
    with open_file(path, KIND) as file:
        stored = file["A"]
        matrix = SymmetricMatrix(len(stored), workspace)
        dtype = torch.float32 if stored.dtype.itemsize == 4 else torch.float64
        largest = max(panel.numel() for _, panel in matrix)
        buffer = torch.empty(largest, dtype=dtype, pin_memory=workspace.device.type == "cuda")
        for rows, panel in matrix:
            staging = buffer[: panel.numel()].view(panel.shape)
            stored.read_direct(staging.numpy(), (rows, slice(0, rows.stop)))
            panel.copy_(staging.to(panel.device))
        matrix.symmetrise()
        return Gram(matrix, float(file.attrs["noise"]))
