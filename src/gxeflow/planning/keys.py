"""Keys that name each intermediate file after everything that its content depends on.

A changed input therefore asks for another file, an unchanged one finds its file, and none can be stale.
"""

import hashlib
import json
from typing import Any

# Raise this when the same inputs would give other numbers, so that earlier results are not reused.
METHOD_VERSION = 1
KEY_PATTERN = "[0-9a-f]{16}"


def key_of(*parts: Any) -> str:
    """The parts are JSON values and NumPy arrays."""
    return hashlib.sha256(json.dumps([METHOD_VERSION, *parts], sort_keys=True, default=_digest).encode()).hexdigest()[
        :16
    ]


def _digest(array: Any) -> list[Any]:
    return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
