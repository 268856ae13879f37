"""Read the SevenNet-0 checkpoint without importing `sevenn` or `e3nn`."""

import hashlib
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from harness import Arrays, InputError

# The parameter layout depends on the sevenn version that wrote the file (0.9.1), so any other
# file is rejected.
_SHA256 = "7052cb42b7b3be42b40b97fa0d21077a48c54b5548948fc4dcf346629f813c36"
# The checkpoint's config holds float32 arrays that NumPy 1 pickled.
_NUMPY_GLOBALS: list[Any] = [
    (np.empty(0).__reduce__()[0], "numpy.core.multiarray._reconstruct"),
    np.ndarray,
    np.dtype,
    np.dtypes.Float32DType,
]


class SevenNetCheckpoint(NamedTuple):
    parameters: Arrays  # the model's state dict, as float64
    species_indices: dict[int, int]  # atomic number -> index in the per-species parameters


def read_checkpoint(path: Path) -> SevenNetCheckpoint:
    """Verify the SHA-256 of `path`, then load it with torch's restricted unpickler."""
    advice = "Run: pip install --force-reinstall --no-deps sevenn==0.13.0"
    try:
        content = path.read_bytes()
    except OSError as error:
        message = f"Cannot read the SevenNet-0 checkpoint {path}: {error.strerror}. {advice}"
        raise InputError(message) from error
    if (digest := hashlib.sha256(content).hexdigest()) != _SHA256:
        raise InputError(
            f"The SevenNet-0 checkpoint {path} has SHA-256 {digest}, expected {_SHA256}. {advice}"
        )
    # On exit, `safe_globals` also removes entries that the caller had registered before.
    registered = torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals([g for g in _NUMPY_GLOBALS if g not in registered]):
        stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    parameters = {name: t.double().numpy() for name, t in stored["model_state_dict"].items()}
    return SevenNetCheckpoint(parameters, stored["config"]["_type_map"])
