"""The element orders and atom counts of generated formulas, which distinguish them from names."""

from functools import cache
from itertools import combinations_with_replacement

from harness.crystals.elements import ATOMIC_NUMBERS, ELECTRONEGATIVITY_RANKS

_BASIS_SIZES = (1, 2, 4, 6, 8)  # atoms in the unit cell of an elemental metal or semiconductor
_MAX_REPEAT_COUNT = 16


def is_electronegativity_order(symbols: list[str]) -> bool:
    """Return whether `symbols` are distinct and in pymatgen's default order."""
    return symbols == sorted(set(symbols), key=lambda s: ELECTRONEGATIVITY_RANKS.get(s, -1))


def is_index_order(symbols: list[str]) -> bool:
    """Return whether `symbols` are distinct, and in alphabetical, Hill or atomic number order."""
    alphabetical = sorted(set(symbols))
    hill = sorted(alphabetical, key=lambda s: (s != "C", s != "H" or "C" not in symbols))
    return symbols in (alphabetical, hill, sorted(alphabetical, key=ATOMIC_NUMBERS.__getitem__))


@cache
def get_supercell_sizes() -> frozenset[int]:
    """Return the atom counts of elemental supercells, including compact ones with a point defect."""
    repeats = range(1, _MAX_REPEAT_COUNT + 1)
    cell_counts = {a * b * c for a, b, c in combinations_with_replacement(repeats, 3)}
    sizes = {basis * count for basis in _BASIS_SIZES for count in cell_counts}
    compact_sizes = {
        basis * a * a * c
        for basis in (2, 4, 8)
        for a in repeats
        for c in (range(a // 2 + 1, a + 2) if a <= 6 and basis < 8 else [a])
    }
    return frozenset(sizes | {size + offset for size in compact_sizes for offset in (-1, 1)})
