"""Fixture files for tests of custom tables."""

from pathlib import Path


def write_file(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def make_cubic_poscar(lattice_constant):
    """Return the POSCAR text of a cubic cell with one copper atom."""
    return f"x\n1\n{lattice_constant} 0 0\n0 {lattice_constant} 0\n0 0 {lattice_constant}\nCu\n1\nDirect\n0 0 0\n"
