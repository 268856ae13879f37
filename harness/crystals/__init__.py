"""The `Crystals` container, with conversion, geometry and neighbor search."""
