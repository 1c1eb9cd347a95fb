"""Digests that name things by their content."""

import hashlib
import json
from pathlib import Path
from typing import Any

KEY_LENGTH = 32


def key_of(*inputs: Any) -> str:
    """A digest of JSON-serialisable inputs, the same on every machine."""
    return bytes_digest(json.dumps(inputs, sort_keys=True).encode())


def bytes_digest(content: bytes) -> str:
    """Returns a short name for this content."""
    return hashlib.sha256(content).hexdigest()[:KEY_LENGTH]


def file_digest(path: Path) -> str:
    """Returns a short name for a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]
