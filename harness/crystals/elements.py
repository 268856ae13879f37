"""Element symbols, atomic numbers and formula formatting."""

from collections.abc import Mapping

# Indexed by atomic number.
_PERIODIC_TABLE = """
X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br
Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er
Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md
No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
SYMBOLS = _PERIODIC_TABLE.split()
ATOMIC_NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}
ATOMIC_NUMBERS |= {"D": 1, "T": 1}
# By ascending Pauling electronegativity, as pymatgen sorts them. He, Ne and Ar have none.
_ELECTRONEGATIVITY_ORDER = """
Fr Cs K Rb Ba Ra Na Sr Li Ca Ac La Tb Yb Ce Pm Pr Nd Sm Eu Gd Dy Y Ho Er Tm Lu Pu Am Bk Cf Cm Es Fm
Hf Lr Md No Th Mg Zr Np Sc U Pa Ta Ti Mn Be Nb Al Tl V Zn Cr Cd In Ga Fe Co Cu Re Si Tc Ni Ag Sn Hg
Po Ge Bi B Sb Te Mo As P At H Ir Os Pd Rn Ru Pt Rh Pb W Au C Se S Xe I Br Kr N Cl O F
"""
ELECTRONEGATIVITY_RANKS = {s: rank for rank, s in enumerate(_ELECTRONEGATIVITY_ORDER.split())}


def get_atomic_number(symbol: str) -> int:
    """Look up the atomic number of an element.

    Args:
        symbol: A case-sensitive element symbol. "D" and "T" denote hydrogen.

    Returns:
        The atomic number, from 1 to 118.

    Raises:
        ValueError: `symbol` is not an element symbol.
    """
    if symbol not in ATOMIC_NUMBERS:
        raise ValueError(f"{symbol[:20]!r} is not an element")
    return ATOMIC_NUMBERS[symbol]


def format_formula(amounts: Mapping[int, float]) -> str:
    return "".join(SYMBOLS[z] + ("" if n == 1 else f"{n:.10g}") for z, n in amounts.items())
