"""`bench run` compared with the `alignn` package's training command, on the same file."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import harness
from harness_alignn.model import Alignn
from helpers import BENCH_COMMAND
from timing import load_dataset, measure_process


def _write_structures(path, count):
    """Write id_prop.json for both trainers. The package derives its splits from the row order."""
    data = load_dataset("jarvis-cv")
    ids = np.random.default_rng(2027).choice(
        data.filter_by_input_type(data.labels.ids, "structure"), count, replace=False
    )
    splits = ["train"] * (count * 8 // 10) + ["val"] * (count // 10) + ["test"] * (count // 10)
    rows = [
        {
            "jid": name,
            "split": split,
            "target": label,
            "atoms": {
                "lattice_mat": crystal.lattice.tolist(),
                "coords": crystal.frac_coords.tolist(),
                "elements": [harness.SYMBOLS[z] for z in crystal.numbers],
                "cartesian": False,
                "props": [""] * len(crystal.numbers),
            },
        }
        for name, split, label, crystal in zip(
            ids, splits, data.labels.get_values(ids)[:, 0], data.get_crystals(ids), strict=True
        )
    ]
    path.write_text(json.dumps(rows))


def _build_upstream_config(options):
    return {
        "target": "target",
        "epochs": options.epochs,
        "batch_size": options.batch_size,
        "learning_rate": options.learning_rate,
        "neighbor_strategy": "pure_torch",
        "cutoff": options.cutoff,
        "three_body_cutoff": options.angle_cutoff,
        "max_neighbors": options.neighbours,
        "num_workers": 0,
        "model": {
            "name": "alignn_atomwise_pure",
            "alignn_layers": options.alignn_layers,
            "gcn_layers": options.gcn_layers,
            "atom_input_features": 92,
            "edge_input_features": options.bond_bins,
            "triplet_input_features": options.angle_bins,
            "embedding_features": options.embedding_width,
            "hidden_features": options.width,
            "three_body_cutoff": options.angle_cutoff,
            "calculate_gradient": False,
            "energy_mult_natoms": False,
            "use_penalty": False,
        },
    }


def compare_alignn_trainers():
    """Time both trainers with the same network, rows, batch size and epochs, from an empty cache."""
    for preset, count, epochs in (("fast", 2000, 10), ("paper", 160, 5)):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            _write_structures(directory / "id_prop.json", count)
            config = _build_upstream_config(
                Alignn.resolve_options(preset, {"epochs": epochs}, "alignn")
            )
            (directory / "config.json").write_text(json.dumps(config))
            reference_command = "-m alignn.train_alignn --root_dir . --config_name config.json"
            reference_command += " --target_key target --output_dir upstream"
            command = f"run --model alignn --preset {preset} --set epochs={epochs} --data id_prop.json --target target"
            reference = measure_process(sys.executable, *reference_command.split(), cwd=directory)
            actual = measure_process(
                *BENCH_COMMAND,
                *command.split(),
                cwd=directory,
                BENCH_CACHE=str(directory / "cache"),
            )
        job = f"{preset} size, {count:,} structures, {epochs} epochs"
        yield f"{job}: {actual} against {reference}, {reference.wall_seconds / actual.wall_seconds:.1f} times"
