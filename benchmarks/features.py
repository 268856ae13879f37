"""Every feature, by the command line and the Python API, cold and warm, at three sizes.

    python benchmarks/features.py [FEATURE...] [--rows N] [--write]

Each measurement is a new process. Cold starts from an empty BENCH_CACHE, and warm repeats the call.
The models are small, so that the harness's overhead dominates. `--write` updates the table in
docs/performance.md. It requires BENCH_DATA, GNU time, and an otherwise idle machine.
"""

import argparse
import csv
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

import harness  # noqa: E402
from harness.runs import environment  # noqa: E402
from helpers import BENCH_COMMAND, PROJECT_ROOT  # noqa: E402
from synthetic_data import write_matbench  # noqa: E402
from timing import load_dataset, measure_process  # noqa: E402

MIN_ROW_COUNT = 100
SCALES = (1, 10, 100)

_PLUGIN = Path(__file__).with_name("small_plugin.py")
_NETWORK_OPTIONS = {"pretrain": False, "epochs": 1, "layers": 1, "width": 32, "feed_forward": 32}
_AUTO_OPTIONS = {"minutes": 0.05, "epochs": 1, "rounds": 10}
_TASKS = {
    "energy": 'target = "energy"',
    "classes": 'target = "stable"\nkind = "classification"',
    "conditions": 'target = "warm"\ninputs = "T"',
    "targets": 'target = ["energy", "warm", "volume"]',
}


class Feature(NamedTuple):
    command: str
    call: str  # the equivalent call of a `harness` function
    inputs: tuple[str, ...] = ()  # keys of INPUTS


def _define_training(task, subcommand="run", model="ridge", options=None, out="out", **arguments):
    flags = [f"--set {key}={value}" for key, value in (options or {}).items()]
    flags += [f"--{key.replace('_', '-')} {value}" for key, value in arguments.items()]
    return Feature(
        f"{subcommand} --model {model} --task {task}.toml --out {out} {' '.join(flags)}",
        f"{subcommand}({model!r}, '{task}.toml', out='{out}', options={options}, **{arguments})",
        ("parent",) * ("init_from" in arguments),
    )


def _define_featurization(name, table):
    return Feature(f"featurize --featurizer {name} {table}", f"featurize({name!r}, {table!r})")


# Each feature writes only to the directory `out`.
FEATURES = {
    "audit": Feature("data audit energy.toml", "audit('energy.toml')"),
    "run": _define_training("energy"),
    "folds": _define_training("energy", folds=5),
    "classes": _define_training("classes"),
    "conditions": _define_training("conditions"),
    "targets": _define_training("targets"),
    "tune": _define_training("energy", "tune", trials=4, jobs=1),
    "fine-tune": _define_training(
        "conditions", "run", "matinformer", _NETWORK_OPTIONS, init_from="parent"
    ),
    "auto": _define_training("energy", model="auto", options=_AUTO_OPTIONS),
    "potential": _define_featurization("sevennet", "table.csv"),
    "responses": _define_featurization("sevennet-response", "tenth.csv"),
    "predict": Feature("predict ridge table.csv", "predict('ridge', 'table.csv')", ("ridge",)),
    "report": Feature(
        "report mean ridge --out out", "write_report(['mean', 'ridge'], 'out')", ("mean", "ridge")
    ),
    "matbench-export": Feature(
        "export folds --format matbench --out out",
        "export('folds', 'matbench', out='out')",
        ("folds",),
    ),
    "matbench-import": Feature(
        "score --task matbench-like submission/results.json.gz",
        "score('matbench-like', 'submission/results.json.gz')",
        ("folds", "submission"),
    ),
    "site": Feature(
        "leaderboard build --board out --results board/results",
        "build_leaderboard('out', results='board/results')",
        ("mean", "ridge", "board"),
    ),
}

# The command that creates each input directory.
INPUTS = {
    "mean": _define_training("energy", model="mean", out="mean").command,
    "ridge": _define_training("energy", out="ridge").command,
    "parent": _define_training(
        "energy", "run", "matinformer", _NETWORK_OPTIONS, out="parent"
    ).command,
    "folds": "run --model ridge --task matbench-like --out folds",
    "submission": "export folds --format matbench --out submission",
    "board": "leaderboard add mean ridge --board board",
}


def _build_cli_command(text):
    return [*BENCH_COMMAND, *shlex.split(text), "--plugin", _PLUGIN]


def _build_api_command(text):
    code = f"import harness; harness.{text.removesuffix(')')}, plugins=[{str(_PLUGIN)!r}])"
    return [sys.executable, "-P", "-c", code]


def format_cif(crystal, parameters):
    names = [f"length_{x}" for x in "abc"] + [f"angle_{x}" for x in ("alpha", "beta", "gamma")]
    columns = ("label", "type_symbol", "fract_x", "fract_y", "fract_z", "occupancy")
    sites = zip(crystal.numbers.tolist(), crystal.frac_coords.tolist(), strict=True)
    return "\n".join(
        [
            "data_crystal\n_symmetry_space_group_name_H-M 'P 1'",
            *(f"_cell_{name} {value:.8f}" for name, value in zip(names, parameters, strict=True)),
            "loop_\n_symmetry_equiv_pos_as_xyz\n'x, y, z'\nloop_",
            *(f"_atom_site_{column}" for column in columns),
            *(
                f"{harness.SYMBOLS[z]}{n} {harness.SYMBOLS[z]} {a:.8f} {b:.8f} {c:.8f} 1"
                for n, (z, (a, b, c)) in enumerate(sites)
            ),
        ]
    )


def write_inputs(directory, count):
    """Write real structures, each scaled by up to 3% so that no two rows share cached features."""
    data, rng = load_dataset("jarvis-eform"), np.random.default_rng(2027)
    ids = rng.choice(data.filter_by_input_type(data.labels.ids, "structure"), count).tolist()
    crystals, energies = data.get_crystals(ids), data.labels.get_values(ids)[:, 0]
    parameters = harness.compute_cell_parameters(
        crystals.lattices * rng.uniform(0.97, 1.03, (count, 1, 1))
    )
    temperatures = rng.integers(100, 1000, count)
    columns = {
        "id": range(count),
        "cif": map(format_cif, crystals, parameters.tolist()),
        "energy": energies,
        "stable": energies < -0.5,
        "T": temperatures,
        "warm": energies + temperatures / 1000,
        "volume": crystals.volumes / crystals.site_counts,
    }
    lines = [columns, *zip(*columns.values(), strict=True)]
    for name, rows in (("table", count), ("tenth", count // 10)):
        with (directory / f"{name}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(lines[: rows + 1])
    for name, keys in _TASKS.items():
        (directory / f"{name}.toml").write_text(f'data = "table.csv"\n{keys}\n')
    amounts = (crystal.composition.items() for crystal in crystals)
    formulas = (" ".join(f"{harness.SYMBOLS[z]}{n:g}" for z, n in row) for row in amounts)
    rows = zip(formulas, energies.tolist(), strict=True)
    write_matbench(directory / f"matbench-{count}.json.gz", rows, count)


def _measure_feature(feature, directory):
    """Measure four processes: the command cold and warm, then the API call cold and warm."""
    for name in feature.inputs:
        if not (directory / name).exists():
            measure_process(*_build_cli_command(INPUTS[name]), cwd=directory)
    results = []
    for arguments in (_build_cli_command(feature.command), _build_api_command(feature.call)):
        with tempfile.TemporaryDirectory() as cache:
            for _ in ("cold", "warm"):
                shutil.rmtree(directory / "out", ignore_errors=True)
                results.append(measure_process(*arguments, cwd=directory, BENCH_CACHE=cache))
    return results


def _format_cells(sizes):
    """Format a table row from the four measurements of each size in `sizes`."""
    pairs = [results[index : index + 2] for results in sizes for index in (0, 2)]
    cells = [f"{cold.wall_seconds:.1f} / {warm.wall_seconds:.1f}" for cold, warm in pairs]
    cpu = " → ".join(f"{results[0].cpu_seconds:.1f}" for results in sizes)
    return [*cells, cpu, f"{max(result.peak_megabytes for result in sizes[-1]):,}"]


def measure_features(names=tuple(FEATURES), min_row_count=MIN_ROW_COUNT):
    """Yield the lines of a Markdown table, then of a note on the commit and the hardware."""
    counts, measured = [min_row_count * scale for scale in SCALES], {name: [] for name in names}
    for count in counts:
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(Path(directory), count)
            for name in names:
                measured[name].append(results := _measure_feature(FEATURES[name], Path(directory)))
                print(f"{name}, {count:,} rows:", "; ".join(map(str, results)), file=sys.stderr)
    timing_headers = [header for count in counts for header in (f"{count:,} rows: CLI", "API")]
    rows = [[f"`{name}`", *_format_cells(sizes)] for name, sizes in measured.items()]
    headers = ["Feature", *timing_headers, "CPU seconds, cold CLI", "MB"]
    yield from tabulate(rows, headers, "github", disable_numparse=True).splitlines()
    hardware = environment.detect_hardware(harness.Context(0, "cpu")).describe()
    yield from ("", f"Measured at commit {environment.get_harness_commit()} on {hardware}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("--rows", type=int, default=MIN_ROW_COUNT, help="The smallest size.")
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.features) - set(FEATURES):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(text := "\n".join(measure_features(args.features or list(FEATURES), args.rows)))
    if args.write:
        page = PROJECT_ROOT / "docs/performance.md"
        block = r"(?s)(?<=<!-- features -->\n).*(?=<!-- /f)"
        page.write_text(re.sub(block, lambda _: f"{text}\n", page.read_text()))
