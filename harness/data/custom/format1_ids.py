"""Migration of the ids that format-1 runs generated for tables without an id column."""

from collections import Counter

from harness.data.custom.rows import CustomRows
from harness.readers.tables.crystal_tables import extract_crystal_cells


def map_format1_ids(rows: CustomRows) -> dict[str, str]:
    """Map format-1 ids, which numbered duplicate formulas in label order, to current ids."""
    table, current_ids = rows.tables.tables[0], rows.generate_ids()
    if table.id_column is not None or table.find_column("file") in table.crystal_columns:
        return dict(zip(current_ids, current_ids, strict=True))
    crystals = rows.tables.parsed_rows.to_crystals()
    formulas = [
        cell.content if cell.content_type == "formula" else crystals[row].formula
        for row, cell in enumerate(extract_crystal_cells(table))
    ]
    keys, totals, counts = crystals.compute_row_keys(), Counter(formulas), Counter[str]()
    id_map = {}
    labels, subsets = rows.label_values[:, 0], rows.subset_names
    for row in sorted(range(len(formulas)), key=lambda r: (keys[r], labels[r], subsets[r : r + 1])):
        formula = formulas[row]
        counts[formula] += 1
        old_id = f"{formula}#{counts[formula]}" if totals[formula] > 1 else formula
        id_map[old_id] = current_ids[row]
    return id_map
