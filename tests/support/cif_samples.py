"""Valid and invalid CIF samples in the styles of databases, programs and manual editing."""

import gemmi

CELL_TAGS = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]


def make_cif(cell, sites, *extra_lines, columns=""):
    """Build a CIF. `cell` is a cubic edge length or 6 parameters; ";" separates rows of `sites`."""
    parameters = cell if isinstance(cell, tuple) else (cell, cell, cell, 90, 90, 90)
    columns = f"label fract_x fract_y fract_z {columns}".split()
    return "\n".join(
        [
            "data_x",
            *(f"_cell_{tag} {value}" for tag, value in zip(CELL_TAGS, parameters, strict=True)),
            *extra_lines,
            "loop_",
            *(f"_atom_site_{column}" for column in columns),
            *(row.strip() for row in sites.split(";")),
            "",
        ]
    )


def format_space_group(symbol):
    return f"_symmetry_space_group_name_H-M '{symbol}'"


def format_formula(text, formula_unit_count="?"):
    return f"_chemical_formula_sum '{text}'\n_cell_formula_units_Z {formula_unit_count}"


def format_operation_loop(*triplets, tag="_symmetry_equiv_pos_as_xyz"):
    return "\n".join(["loop_", tag, *triplets])


def format_group_operations(symbol):
    return format_operation_loop(*(op.triplet() for op in gemmi.SpaceGroup(symbol).operations()))


FM3M, FD3M, PM3M = map(format_space_group, ("Fm-3m", "Fd-3m", "Pm-3m"))
IDENTITY = format_operation_loop("x,y,z")
SALT_EXPECTED = "Na4Cl4", 2.82
SALT_SITES = "Na1 0 0 0; Cl1 .5 .5 .5"
SALT_CIF = make_cif(5.64, SALT_SITES, format_space_group("F m -3 m"))
SALT_UNIT_CELL_SITES = "; ".join(
    f"{element} {x} {y} {(z + shift) % 1}"
    for element, shift in (("Na", 0), ("Cl", 0.5))
    for x, y, z in ((0, 0, 0), (0, 0.5, 0.5), (0.5, 0, 0.5), (0.5, 0.5, 0))
)
SPINEL_ORIGIN_2_SITES = "Mg1 .125 .125 .125; Al1 .5 .5 .5; O1 .2624 .2624 .2624"
SPINEL_ORIGIN_1_SITES = "Mg1 0 0 0; Al1 .625 .625 .625; O1 .3874 .3874 .3874"
HEXAGONAL_CELL, BISMUTH_CELL = (3.21, 3.21, 5.21, 90, 90, 120), (4.746,) * 3 + (57.23,) * 3
BRUCITE = (3.15, 3.15, 4.77, 90, 90, 120), "MG1 0 0 0; O1 .3333 .6667 .22; HO1 .3333 .6667 .42"
ZIRCONIA_SITES = "Zr1 .2754 .0395 .2083; O1 .07 .3317 .3447; O2 .4496 .7569 .4792"
PEROVSKITE_SITES = "Sr 0 0 0 1; Ti .5 .5 .5 1; O 0 .5 .5 "

# name: (text, cell formula, minimum interatomic distance in Å or None if there is no structure)
VALID_CIFS = {
    "silicon in origin 1": (
        make_cif(5.431, "Si1 0 0 0", format_space_group("F d -3 m")),
        "Si8",
        2.352,
    ),
    "silicon in origin 2": (
        make_cif(5.431, "Si1 .125 .125 .125", format_space_group("Fd3m")),
        "Si8",
        2.352,
    ),
    "white tin": (
        make_cif((5.832, 5.832, 3.182, 90, 90, 90), "Sn 0 0 0", format_space_group("I41/amd")),
        "Sn4",
        3.023,
    ),
    "origin by Z": (make_cif(20, "Si1 0 0 0", FD3M, format_formula("Si", 16)), "Si16", 7.071),
    "origin by multiplicity": (
        make_cif(20, "Si1 0 0 0 8", FD3M, columns="symmetry_multiplicity"),
        "Si8",
        8.66,
    ),
    "origin by Wyckoff symbol": (
        make_cif(20, "Si1 0 0 0 16c", FD3M, columns="Wyckoff_symbol"),
        "Si16",
        7.071,
    ),
    "origin 1 by formula": (
        make_cif(
            8.083,
            SPINEL_ORIGIN_1_SITES,
            format_space_group("F d -3 m"),
            format_formula("Al2 Mg O4"),
        ),
        "Mg8Al16O32",
        1.924,
    ),
    "origin 2 by bonds": (
        make_cif(8.083, SPINEL_ORIGIN_2_SITES, format_space_group("F d -3 m")),
        "Mg8Al16O32",
        1.924,
    ),
    **{
        symbol: (make_cif(20, "Si1 0 0 0", format_space_group(symbol)), "Si8", 8.66)
        for symbol in (
            "Fd-3mS",
            "F 41/d -3 2/m :1",
            "Fd-3m (origin choice 1)",
            "Fd-3m O1",
            "Fd-3m(1)",
        )
    },
    **{
        symbol: (
            make_cif(HEXAGONAL_CELL, "Mg 0.33 0.67 1/4", format_space_group(symbol)),
            "Mg2",
            3.18,
        )
        for symbol in ("P6_3/mmc", "P6(3)/mmc", "P 63/m 2/m 2/c", "p63/MMC (No. 194)", "194")
    },
    "rhombohedral axes": (
        make_cif(BISMUTH_CELL, "Bi .234 .234 .234", format_space_group("R -3 m")),
        "Bi2",
        3.073,
    ),
    "short monoclinic symbol": (
        make_cif((5.15, 5.212, 5.317, 90, 99.23, 90), ZIRCONIA_SITES, format_space_group("P21/c")),
        "Zr4O8",
        2.051,
    ),
    "Hall symbol": (
        make_cif(5.64, SALT_SITES, "_space_group_name_Hall '-F 4 2 3'"),
        *SALT_EXPECTED,
    ),
    "full cell with a space group symbol": (
        make_cif(5.64, SALT_UNIT_CELL_SITES, FM3M, IDENTITY),
        *SALT_EXPECTED,
    ),
    "primitive cell with a space group symbol": (
        make_cif((3.988,) * 3 + (60,) * 3, SALT_SITES, FM3M, IDENTITY),
        "NaCl",
        2.82,
    ),
    "full cell and all operations": (
        make_cif(5.64, SALT_UNIT_CELL_SITES, format_group_operations("Fm-3m")),
        *SALT_EXPECTED,
    ),
    "centering implied by the symbol": (
        make_cif(
            5.64, SALT_SITES, FM3M, format_group_operations("Pm-3m"), format_formula("Na Cl", 4)
        ),
        *SALT_EXPECTED,
    ),
    "generators only": (
        make_cif(5.64, SALT_SITES, FM3M, format_operation_loop("z,x,y", "-y,x,z")),
        *SALT_EXPECTED,
    ),
    "atoms on both faces": (
        make_cif(4.12, "Cs 0 0 0; Cs 1 0 0; Cs 1 1 1; Cl .5 .5 .5"),
        "CsCl",
        3.568,
    ),
    "decimal sevenths": (
        make_cif(
            (21, 3, 3, 90, 90, 90),
            "Po 0 0 0",
            format_operation_loop(*(f"{n / 7:.4f}+X,Y,Z" for n in range(7))),
        ),
        "Po7",
        3,
    ),
    "operations without quotes": (
        make_cif(2.87, "Fe 0 0 0", format_operation_loop("x, y, z", "x+1/2, y+1/2, z+1/2")),
        "Fe2",
        2.485,
    ),
    "magnetic operations": (
        make_cif(
            2.87,
            "Fe 0 0 0",
            format_operation_loop("x,y,z,+1", tag="_space_group_symop_magn_operation.xyz"),
            format_operation_loop(
                "x,y,z,+1", "x+1/2,y+1/2,z+1/2,-1", tag="_space_group_symop_magn_centering.xyz"
            ),
        ),
        "Fe2",
        2.485,
    ),
    "dotted tags": (
        SALT_CIF.replace("_cell_", "_cell.").replace("_site_", "_site.").upper(),
        *SALT_EXPECTED,
    ),
    "symbol without quotes": (SALT_CIF.replace("'", ""), *SALT_EXPECTED),
    "curly quotes": (SALT_CIF.replace("'F m -3 m'", "‘F m −3 m’"), *SALT_EXPECTED),
    "no data_ line": (SALT_CIF.removeprefix("data_x"), *SALT_EXPECTED),
    "a space in the block's name": (SALT_CIF.replace("data_x", "data_rock salt"), *SALT_EXPECTED),
    "malformed author loop": (
        SALT_CIF + "loop_\n_publ_author_name\n_publ_author_id\nA B C\n",
        *SALT_EXPECTED,
    ),
    "unclosed text field": (SALT_CIF.replace("data_x", "data_x\n_title\n;\nSalt"), *SALT_EXPECTED),
    "tags within a text field": (
        SALT_CIF + "_a b c\n_notes\n;\n_cell_length_a 9\n;\n",
        *SALT_EXPECTED,
    ),
    "Cartesian sites": (
        make_cif(4.12, "Cs 0 0 0; Cl 2.06 2.06 2.06").replace("fract", "Cartn"),
        "CsCl",
        3.568,
    ),
    "charges and uppercase symbols": (
        make_cif(4.12, "A 0 0 0 CS+1; B .5 .5 .5 Cl1-", columns="type_symbol"),
        "CsCl",
        3.568,
    ),
    "hydrogen labelled Ho": (
        make_cif(
            BRUCITE[0],
            BRUCITE[1].replace("HO", "Ho"),
            format_space_group("P-3m1"),
            format_formula("H2 Mg O2"),
        ),
        "MgO2H2",
        0.954,
    ),
    "water labelled W": (
        make_cif(4.2, "Mg 0 0 0; W1 .5 0 0; OW2 0 .5 0", format_formula("H4 Mg O2", 1)),
        "MgO2",
        2.1,
    ),
    "hydrogen with no position": (make_cif(4.12, "Cs 0 0 0; O .5 .5 .5; H ? ? ?"), "CsO", 3.568),
    "refined occupancy above 1": (
        make_cif(3.9, PEROVSKITE_SITES + "1.02(3)", PM3M, columns="occupancy"),
        "SrTiO3",
        1.95,
    ),
    "fractions with uncertainties": (
        make_cif(3, "T 0 0 0 '0.648(4)Mn + 0.3Fe + 0.052OH'", columns="type_symbol"),
        "Mn0.648Fe0.3O0.052",
        None,
    ),
    "H2O as water": (
        make_cif(4.2, "Mg 0 0 0; H2O1 .5 0 0", format_formula("H2 Mg O", 1)),
        "MgO",
        2.1,
    ),
    "H2O as the second hydrogen": (make_cif(4, "O1 0 0 0; H1O .24 0 0; H2O 0 .24 0"), "H2O", 0.96),
    "a formula with no spaces": (
        make_cif(5, "C 0 0 0; O .23 0 0; O .77 0 0", format_formula("CO2", 1)),
        "CO2",
        1.15,
    ),
    "uppercase formula": (
        make_cif(5.431, "SI 0 0 0", FD3M, format_formula("SI4 SI4", 1)),
        "Si8",
        2.352,
    ),
    "a code after the symbol": (
        make_cif((5, 6, 7, 90, 99, 90), "Fe 0 0 0", format_space_group("P21/c:b2")),
        "Fe2",
        4.97,
    ),
    "masked solvent": (
        make_cif(
            4, "Zn 0 0 0; O .5 0 0", format_formula("C H4 O2 Zn", 1), "_platon_squeeze_void_nr 1"
        ),
        "ZnO",
        2,
    ),
    "nominal formula": (
        make_cif(
            3.9, PEROVSKITE_SITES + ".87", PM3M, format_formula("O3 Sr Ti", 1), columns="occupancy"
        ),
        "SrTiO2.61",
        None,
    ),
    "a dopant with no site": (
        make_cif(5.64, SALT_SITES, FM3M, format_formula("Cl K0.1 Na0.9", 4)),
        *SALT_EXPECTED,
    ),
    "pymatgen's formula and Z": (
        make_cif(5.64, SALT_UNIT_CELL_SITES, format_formula("Na4 Cl4", 4)),
        *SALT_EXPECTED,
    ),
    "incorrect Z with matching density": (
        make_cif(
            5.64,
            SALT_UNIT_CELL_SITES,
            format_formula("Na Cl", 2),
            "_exptl_crystal_density_diffrn 2.16",
        ),
        *SALT_EXPECTED,
    ),
    "SHELXL's multiplicities": (
        make_cif(3.9, "Sr 0 0 0 48; O 0 .5 .5 16", PM3M, columns="symmetry_multiplicity"),
        "SrO3",
        2.758,
    ),
    "partially occupied rounded special position": (
        make_cif(
            HEXAGONAL_CELL, "Mg .33 .67 .25 .3", format_space_group("P63/mmc"), columns="occupancy"
        ),
        "Mg0.6",
        None,
    ),
    "sixfold split site": (
        make_cif(4, "Pb .02 0 0 .1666", PM3M, columns="occupancy"),
        "Pb0.9996",
        None,
    ),
}

# name: (text, substring expected in the error message)
INVALID_CIFS = {
    "undetermined origin": (
        make_cif(20, "Si1 0 0 0", format_space_group("F d -3 m")),
        "Si8 with F d -3 m:1 and Si16 with F d -3 m:2",
    ),
    "the other origin's operations": (
        make_cif(5.431, "Si 0 0 0", format_group_operations("Fd-3m:2"), format_formula("Si", 8)),
        "Si16, but the declared formula is Si with Z = 8",
    ),
    "operations contradict the declared origin": (
        make_cif(20, "Si 0 0 0", format_group_operations("Fd-3m:2"), format_space_group("Fd-3m:1")),
        "Si16 with the listed operations and Si8",
    ),
    "declared origin contradicts the formula": (
        make_cif(
            8.083,
            SPINEL_ORIGIN_2_SITES,
            format_space_group("Fd-3m:1"),
            format_formula("Al2 Mg O4", 8),
        ),
        "_chemical_formula_sum",
    ),
    "identity operation with a space group symbol": (
        make_cif(5.64, SALT_SITES, FM3M, IDENTITY),
        "NaCl with the listed operations and Na4Cl4",
    ),
    "an asymmetric unit with the formula's ratio": (
        make_cif(5.64, SALT_SITES, format_formula("Na Cl", 4)),
        "_chemical_formula_sum",
    ),
    "element mismatch": (
        make_cif(5.64, SALT_UNIT_CELL_SITES, format_formula("K Cl")),
        "formula is KCl",
    ),
    "a missing site": (
        make_cif(3.9, "Sr 0 0 0; Ti .5 .5 .5; O 0 .5 .5; O .5 0 .5", format_formula("Sr Ti O3")),
        "expand to SrTiO2",
    ),
    "multiplicities": (
        make_cif(5.64, "Na 0 0 0 4; Cl .5 .5 .5 4", columns="symmetry_multiplicity"),
        "multiplicity of 1, but the file declares 4",
    ),
    "hexagonal operations on rhombohedral axes": (
        make_cif(BISMUTH_CELL, "Bi .234 .234 .234", format_group_operations("R-3m:H")),
        "incompatible with the symmetry operations",
    ),
    "a cubic symbol on another cell": (
        make_cif(HEXAGONAL_CELL, "Mg 0 0 0", FM3M),
        "incompatible with the space group F m -3 m",
    ),
    "an unknown symbol": (make_cif(5, "Mg 0 0 0", format_space_group("Q 7")), "'Q 7' is unknown"),
    "a mistyped operation": (
        make_cif(5, "Mg 0 0 0", format_operation_loop("x,y,z", "x,y,w")),
        "'x,y,w' is not a symmetry operation",
    ),
    "a modulated structure": (
        make_cif(
            5,
            "Mg 0 0 0",
            format_operation_loop("x1,x2,x3,x4", tag="_space_group_symop_ssg_operation_algebraic"),
        ),
        "modulated",
    ),
    "HO with no formula": (
        make_cif(*BRUCITE, format_space_group("P-3m1")),
        "'HO1' could be Ho or H",
    ),
    "CA with CB": (make_cif(9, "CA 0 0 0; CB .17 0 0"), "'CA' could be Ca or C"),
    "a tetrahedral site": (make_cif(5, "T1 0 0 0"), "'T1' names no element"),
    "two elements in a label": (make_cif(5, "Fe1/Ni1 0 0 0"), "several elements"),
    "an overfull site": (
        make_cif(3, "Fe 0 0 0 .8; Ni 0 0 0 .8", columns="occupancy"),
        "sum to 1.6",
    ),
    "a split site with no occupancy": (make_cif(4, "Pb .04 0 0", PM3M), "split site"),
    "a negative occupancy": (make_cif(3, "Fe 0 0 0 -1", columns="occupancy"), "from 0 to 1"),
    "a decimal comma": (make_cif(3, "Fe 0 0,5 0"), "'0,5' for y"),
    "two structures in one block": (
        SALT_CIF + make_cif(3, "Fe 0 0 0").removeprefix("data_x"),
        "_cell_length_a has conflicting",
    ),
    "truncated row": (SALT_CIF[:-4], "not a readable CIF"),
}
