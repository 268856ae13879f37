"""The alignment protocol: the sequence of model calls, and the metrics."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from harness.crystals.container import Crystal, Crystals
from harness.crystals.geometry import build_lattices
from harness.kinds.alignment.matching import has_same_composition, match_structures
from harness.kinds.alignment.model import AlignmentModel, AlignmentOptions, DecodedStructures
from harness.kinds.alignment.retrieval import compute_retrieval_outcomes, normalize_latents
from harness.kinds.kind import DataSubset, Kind, checked
from harness.kinds.metric import Metric, compute_weighted_mean
from harness.registry.specs import InputType, Target
from harness.utils.arrays import Array, Arrays, gather_ragged
from harness.utils.errors import InputError

_ELEMENT_COUNT = 118
_MEAN_METRIC_DISPLAY_NAMES = {  # by outcome column; "" omits the metric from tables
    "cosine": "Cosine",
    "cosine_mismatched": "Mismatched",
    "l2": "L2",
    "match_sampled": "Match, sampled",
    "match_likely": "Match, likely",
    "match_blind": "Match, blind",
    "composition_blind": "",
    "length_error_blind": "",
}
_LOWER_IS_BETTER = ("cosine_mismatched", "l2", "length_error_blind")
_METRIC_DESCRIPTIONS = {
    "top1": "The fraction of structures whose nearest latent, of all distinct property vectors, is the true one.",
    "top5": "The fraction of structures whose true property vector is among the five nearest in latent space.",
    "cosine": "The cosine similarity between the latent vectors of a material's structure and its properties.",
    "cosine_mismatched": "The cosine similarity to other materials' properties. It equals the matched one in a collapsed space.",
    "l2": "The Euclidean distance between a material's two latent vectors, normalized to unit length.",
    "match_sampled": "The match rate of decoded crystals, given the true coordinates, with sampled elements.",
    "match_likely": "The match rate of decoded crystals, given the true coordinates, with the most probable elements.",
    "match_blind": "The match rate of crystals decoded without the true coordinates.",
    "composition_blind": "The fraction of crystals decoded without the true coordinates that have the correct composition.",
    "length_error_blind": "The mean absolute error, in Å, of the cell lengths decoded without the true coordinates.",
}
_MAE_DESCRIPTION = "The mean absolute error of this property, predicted from the structure alone."


def _compute_top_k_accuracy(k: int, outcomes: Arrays, labels: Array, sample_weight: Array) -> Array:
    return compute_weighted_mean(outcomes["rank"] <= k, sample_weight)


def _compute_column_mean(
    column_name: str, outcomes: Arrays, labels: Array, sample_weight: Array
) -> Array:
    return compute_weighted_mean(outcomes[column_name], sample_weight)


def _compute_property_mae(
    column_name: str,
    target_index: int,
    nonzero_only: bool,
    outcomes: Arrays,
    labels: Array,
    sample_weight: Array,
) -> Array:
    y_true = labels[:, target_index]
    mask = y_true != 0 if nonzero_only else np.ones(len(y_true))
    error = compute_weighted_mean(mask * np.abs(outcomes[column_name] - y_true), sample_weight)
    return np.asarray(error / compute_weighted_mean(mask, sample_weight))


class Alignment(Kind):
    model_base = AlignmentModel
    sample_targets = (Target("first"), Target("second"))
    curve_keys = ("cosine", "loss")

    def get_input_type(self, options: AlignmentOptions) -> InputType:
        return "structure"

    def define_metrics(self) -> list[Metric]:
        metrics = []
        for k, display_name in ((1, "Top-1"), (5, "")):
            function = partial(_compute_top_k_accuracy, k)
            metrics.append(
                Metric(f"top{k}", display_name, function, ["rank"], higher_is_better=True)
            )
        for name, display_name in _MEAN_METRIC_DISPLAY_NAMES.items():
            function, higher_is_better = (
                partial(_compute_column_mean, name),
                name not in _LOWER_IS_BETTER,
            )
            metrics.append(Metric(name, display_name, function, [name], higher_is_better))
        for index, target in enumerate(self.targets):
            name, mae = target.name, partial(_compute_property_mae, target.name, index)
            make_metric = partial(Metric, columns=[name], unit=target.unit)
            metrics.append(make_metric(f"mae_{name}", f"MAE {name}", partial(mae, False)))
            if name in self.schema.scoring.get("mostly_zero", ()):
                metrics.append(make_metric(f"mae_{name}_nonzero", "", partial(mae, True)))
        return [
            replace(metric, description=_METRIC_DESCRIPTIONS.get(metric.name, _MAE_DESCRIPTION))
            for metric in metrics
        ]

    def fit(self, model: AlignmentModel, train: DataSubset, val: DataSubset) -> None:
        if np.isnan(train.all_labels).any():
            raise InputError("Alignment requires a label for every property of every row")
        super().fit(model, train, val)

    def predict(self, model: AlignmentModel, crystals: Crystals) -> Arrays:
        shape = (len(crystals), len(self.targets))
        values = checked(model.predict_properties(crystals), shape, "predict_properties")
        return dict(zip(self.prediction_columns(), values.T, strict=True))

    def compute_raw_outputs(self, model: AlignmentModel, crystals: Crystals) -> Array:
        latents = model.encode_structures(crystals)
        latents = checked(latents, (len(crystals), None), "encode_structures")
        return np.hstack([super().compute_raw_outputs(model, crystals), normalize_latents(latents)])

    def examine(self, load_model: Callable[[], AlignmentModel], subset: DataSubset) -> Arrays:
        """Encode structures before properties, and decode with a new instance, to prevent leakage."""
        model, count = load_model(), len(subset.crystals)
        predictions = self.predict(model, subset.crystals.take(np.arange(count)))
        latents = model.encode_structures(subset.crystals.take(np.arange(count)))
        structures = normalize_latents(checked(latents, (count, None), "encode_structures"))
        labels = np.vstack([subset.labels, subset.all_labels])
        distinct, inverse = np.unique(labels, return_inverse=True, axis=0)
        true_indices, shape = inverse.ravel()[:count], (len(distinct), structures.shape[1])
        candidates = checked(model.encode_properties(distinct), shape, "encode_properties")
        candidates = normalize_latents(candidates)
        outputs = compute_retrieval_outcomes(structures, candidates, true_indices) | predictions

        decoder, rng = load_model(), np.random.default_rng(0)
        # Shuffle the rows, so that their indices cannot be matched to inputs of the previous calls.
        order = rng.permutation(count)
        shuffled = subset.crystals.take(order)
        site_order = gather_ragged(subset.crystals.site_offsets, order)[0]
        for mode, true_coords in (("blind", None), ("hinted", shuffled.frac_coords % 1.0)):
            decoded = decoder.decode(
                structures[order],
                candidates[true_indices[order]],
                shuffled.site_counts,
                true_coords,
            )
            for name, values in _summarize_decoding(decoded, shuffled, rng).items():
                inverse_order = np.argsort(order if name == "cells" else site_order)
                outputs[f"{mode}.{name}"] = values[inverse_order]
        return outputs

    def outcomes(self, raw_outputs: Arrays, subset: DataSubset) -> Arrays:
        true = subset.crystals
        sampled = _build_decoded_crystals(raw_outputs, "hinted", "sampled", true)
        likely = _build_decoded_crystals(raw_outputs, "hinted", "likely", true)
        blind = _build_decoded_crystals(raw_outputs, "blind", "likely", true)
        tolerances = self.schema.scoring.get("matcher", {})
        matches = match_structures(true, [sampled, likely, blind], tolerances)
        # An invalid cell counts as having zero lengths, so that its row stays in the mean.
        lengths = [
            np.sort(np.nan_to_num(np.linalg.norm(c.lattices, axis=2)), axis=1)
            for c in (true, blind)
        ]
        columns = {
            **{name: raw_outputs[name] for name in ("cosine", "cosine_mismatched", "l2", "rank")},
            **dict(zip(("match_sampled", "match_likely", "match_blind"), matches, strict=True)),
            "composition_blind": has_same_composition(true, blind),
            "length_error_blind": np.abs(lengths[0] - lengths[1]).mean(axis=1),
            **{name: raw_outputs[name] for name in self.prediction_columns()},
        }
        return {name: np.round(values.astype(float), 6) for name, values in columns.items()}


def _summarize_decoding(
    decoded: DecodedStructures, true_crystals: Crystals, rng: np.random.Generator
) -> Arrays:
    """Reduce `decoded` to cells, coordinates and elements. Non-finite values count as a mismatch."""
    sites, validate = len(true_crystals.numbers), partial(checked, finite=False)
    cells = validate(decoded.cell_parameters, (len(true_crystals), 6), "decode (cell_parameters)")
    coords = validate(decoded.frac_coords, (sites, 3), "decode (frac_coords)")
    probs = validate(decoded.element_probabilities, (sites, _ELEMENT_COUNT), "decode (elements)")
    cumulative = probs.cumsum(axis=1)
    sampled = (cumulative < rng.random((sites, 1)) * cumulative[:, -1:]).sum(axis=1)
    return {
        "cells": np.where(np.abs(cells) < 1e6, cells, np.nan),
        "coords": np.where(np.isfinite(cumulative[:, -1:]), coords, np.nan),
        "likely": probs.argmax(axis=1) + 1,
        "sampled": sampled.clip(max=_ELEMENT_COUNT - 1) + 1,
    }


def _build_decoded_crystals(
    raw_outputs: Arrays, mode: str, element_key: str, true_crystals: Crystals
) -> Crystals:
    offsets = true_crystals.site_offsets[1:-1]
    numbers = np.split(raw_outputs[f"{mode}.{element_key}"], offsets)
    coords = np.split(raw_outputs[f"{mode}.coords"], offsets)
    lattices = build_lattices(raw_outputs[f"{mode}.cells"])
    return Crystals.from_rows(map(Crystal.from_sites, numbers, coords, lattices))
