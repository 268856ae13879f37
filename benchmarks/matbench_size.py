"""Reading a synthetic file of the size of Matbench's largest."""

import gzip
import sys
import tempfile
from pathlib import Path

from synthetic_data import generate_random_structures, write_matbench
from timing import measure_process

ROW_COUNT = 132_752
_READ_SCRIPT = """
import sys
from pathlib import Path
from harness_matbench import reader
print(len(reader.{}([Path(sys.argv[1])], *sys.argv[2:]).ids))
"""


def time_largest_file():
    # Pad each site, so that the file exceeds the size limit for user files.
    structures = generate_random_structures(ROW_COUNT, magmom=0.0, forces=[1 / 3] * 18)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "matbench_mp_e_form.json.gz")
        write_matbench(path, ([structure, -1.5] for structure in structures), ROW_COUNT)
        with gzip.open(path) as stream:
            yield f"{ROW_COUNT:,} structures, {stream.seek(0, 2) / 2**30:.2f} GiB unpacked"
        for reader, arguments in (("read_crystals", [ROW_COUNT]), ("read_labels", [])):
            measurement = measure_process(
                sys.executable, "-c", _READ_SCRIPT.format(reader), path, "mp_e_form", *arguments
            )
            assert int(measurement.output) == ROW_COUNT
            yield f"{reader}: {measurement}"
