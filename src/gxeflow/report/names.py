"""The names that results go by."""

import hashlib
import re

EVERYONE = "all"  # the `group` that is no ancestry cluster
LONGEST_BYTES = 64


def file_name_part(name: str) -> str:
    """What a path would misread is written as in a URL, and a long name is shortened. The metadata has it whole."""
    safe = re.sub(r"^\.|[\x00-\x1f\x7f%/\\]", lambda found: f"%{ord(found[0]):02X}", name)
    if len(safe.encode()) <= LONGEST_BYTES:
        return safe
    return (
        f"{safe.encode()[: LONGEST_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )
