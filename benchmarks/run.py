"""Run benchmarks by name, or all of them: `python benchmarks/run.py [NAME...]`.

They require BENCH_DATA, the dev extra, and an otherwise idle machine.
"""

import sys
from functools import partial
from pathlib import Path

# The reference implementations are shared with the tests.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

import alignment_steps  # noqa: E402
import auto_model  # noqa: E402
import commands  # noqa: E402
import descriptors  # noqa: E402
import features  # noqa: E402
import leaderboard_build  # noqa: E402
import matbench_size  # noqa: E402
import potentials  # noqa: E402
import readers  # noqa: E402
import trainers  # noqa: E402
import training_steps  # noqa: E402
import tuning  # noqa: E402
import uncertainty  # noqa: E402

BENCHMARKS = {
    "ward-against-matminer": descriptors.compare_with_matminer,
    "ward-scaling": descriptors.measure_scaling,
    "potentials": potentials.compare_with_calculator,
    "potential-responses": potentials.evaluate_responses,
    "auto-against-crabnet": auto_model.compare_with_crabnet,
    "auto-learners": auto_model.report_learner_ablation,
    "auto-budget": auto_model.measure_budget,
    "auto-features": auto_model.run_feature_ablation,
    "matinformer-step": training_steps.time_matinformer_step,
    "meidnet-step": alignment_steps.time_meidnet_step,
    "operations": training_steps.count_operations,
    "alignment-operations": alignment_steps.count_operations,
    "alignn-trainer": trainers.compare_alignn_trainers,
    "supercells": descriptors.time_supercell_symmetry,
    "features": features.measure_features,
    "tuning-overhead": tuning.measure_overhead,
    "fine-tuning-shear": partial(tuning.evaluate_fine_tuning, "jarvis-shear"),
    "fine-tuning-eform": partial(tuning.evaluate_fine_tuning, "jarvis-eform"),
    "start-up": commands.time_startup,
    "folds": commands.time_folds,
    "cifs": readers.time_cif_reading,
    "frames": readers.time_frame_reading,
    "predict": commands.time_prediction,
    "interval-coverage": uncertainty.measure_coverage,
    "flag-cost": uncertainty.time_flags,
    "leaderboard": leaderboard_build.time_leaderboard_build,
    "retrieval": commands.time_retrieval,
    "upstream-file": commands.time_upstream_file,
    "matbench-size": matbench_size.time_largest_file,
    "invariance": commands.measure_invariance,
    **{f"cold-{model}": partial(commands.time_cold_run, model) for model in commands.MODEL_TASKS},
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        for line in BENCHMARKS[name]():
            print(f"{name}: {line}", flush=True)
