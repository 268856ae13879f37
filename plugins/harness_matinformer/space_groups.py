"""Tokenize each of the 230 space groups into twelve tokens."""

import numpy as np

TOKENS_PER_GROUP = 12

_LAUE_CLASSES = {  # keyed by the highest space group number of each class
    2: "-1",
    15: "2/m",
    74: "mmm",
    88: "4/m",
    142: "4/mmm",
    148: "-3",
    167: "-3m",
    176: "6/m",
    194: "6/mmm",
    206: "m-3",
    230: "m-3m",
}


def tokenize_space_group(number: int) -> list[str]:
    """Return the twelve tokens of space group `number`, in its standard setting."""
    import moyopy

    group = moyopy.SpaceGroupType(number)
    rotations = np.array(moyopy.operations_from_number(number).rotations)
    centering, *directions = group.hm_full.split()
    return [
        group.hm_full,
        str(number),
        str(len(rotations)),  # group order, in the conventional cell
        group.geometric_crystal_class,
        group.crystal_system.lower(),
        next(name for last, name in _LAUE_CLASSES.items() if number <= last),
        "centrosymmetric" if (rotations == -np.eye(3)).all(axis=(1, 2)).any() else "acentric",
        # The sum of the rotations projects onto their common invariant subspace.
        "polar" if rotations.sum(axis=0).any() else "non-polar",
        centering,
        *[*directions, "none", "none"][:3],
    ]
