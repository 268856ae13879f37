"""The network learner: an ensemble in which each member holds out one inner fold."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import harness
from harness import Array, Crystals, TorchModel
from harness.toolkit import Team
from harness_auto.attention import AttentionModel, AttentionOptions
from harness_auto.columns import AsinhScaler, FeatureLoader, FeatureMatrix
from harness_auto.cross_validation import CrossValidationData, compute_logits
from harness_auto.graph import SITES_PER_CHUNK, PretrainedEmbeddingMember, fit_projection
from harness_hybrid.batch_size import scale_hyperparameters
from harness_hybrid.bonds import build_reduced_graph
from harness_hybrid.member import HybridMember, MemberOptions

_STATE_FILENAME = "networks.json"
_GRAPH_SAMPLE_SIZE = 200


class NetworkLearner:
    """Graph networks for structures, and attention networks for formulas.

    With `use_potential`, the networks also read the potential's features. The two variants make
    sufficiently different errors that blending both helps.
    """

    def __init__(
        self, feature_loader: FeatureLoader, member_count: int, epochs: int, use_potential: bool
    ) -> None:
        self.feature_loader, self.use_potential = feature_loader, use_potential
        options = {"epochs": epochs}
        self.state: dict[str, Any] = {"count": member_count, "options": options, "scaler": []}

    def _create_members(self) -> None:
        context, scaler = self.feature_loader.context, self.state["scaler"]
        model_class: type[TorchModel] = (
            PretrainedEmbeddingMember if self.use_potential else HybridMember
        )
        options_class = MemberOptions
        if not self.feature_loader.has_structures:
            model_class, options_class = AttentionModel, AttentionOptions
        options = options_class(**self.state["options"])
        condition_count = context.problem.conditions + len(scaler and scaler[0])
        context = replace(context, problem=replace(context.problem, conditions=condition_count))
        # Offset the member indices, so that the two variants share no checkpoint.
        offset = self.use_potential * self.state["count"]
        self.members = [
            model_class(options, harness.toolkit.member_context(context, offset + index))
            for index in range(self.state["count"])
        ]

    def _append_physics_conditions(self, features: FeatureMatrix) -> Crystals:
        """Return the crystals with the scaled "physics" features as additional conditions."""
        if not self.state["scaler"]:
            return features.crystals
        physics = AsinhScaler(*np.array(self.state["scaler"]))(features.feature_groups["physics"])
        values = np.hstack([features.crystals.conditions, physics])
        return features.crystals.replace_conditions(values, list(map(str, range(values.shape[1]))))

    def fit(self, data: CrossValidationData) -> Array:
        if self.use_potential and "physics" in data.features.feature_groups:
            scaler = AsinhScaler.fit(data.features.feature_groups["physics"])
            self.state["scaler"] = np.array(scaler).tolist()
        defaults = MemberOptions() if self.feature_loader.has_structures else AttentionOptions()
        self.state["options"] |= scale_hyperparameters(len(data.features), defaults)
        self._create_members()
        if self.use_potential:
            projection = fit_projection(self.feature_loader.context, data.features.crystals)
            for member in self.members:
                member.projection = projection  # type: ignore[attr-defined]
        count = max(1, data.fold_count)
        groups = [
            Team(self.members[fold::count], np.flatnonzero(data.folds != fold))
            for fold in range(count)
        ]
        examples = replace(data.examples, crystals=self._append_physics_conditions(data.features))
        harness.toolkit.fit_teams(groups, examples, self.feature_loader.context)
        return data.predict_out_of_fold(self._predict_members)

    def _predict_members(self, features: FeatureMatrix) -> Array:
        crystals = self._append_physics_conditions(features)
        outputs = np.array(harness.toolkit.predict_together(self.members, crystals))
        return compute_logits(outputs) if self.feature_loader.context.problem.classes else outputs

    def predict(self, features: FeatureMatrix) -> Array:
        return np.asarray(self._predict_members(features).mean(axis=0))

    def save(self, directory: Path) -> None:
        (directory / _STATE_FILENAME).write_text(json.dumps(self.state))
        for index, member in enumerate(self.members):
            member.save(directory / str(index))

    def load(self, directory: Path) -> None:
        self.state = json.loads((directory / _STATE_FILENAME).read_bytes())
        self._create_members()
        for index, member in enumerate(self.members):
            member.load(directory / str(index))


def estimate_graph_size(feature_loader: FeatureLoader, crystals: Crystals) -> tuple[float, float]:
    """Return the mean site and bond counts of a row's training graph, from a sample of rows."""
    sample = crystals.take(np.random.default_rng(0).permutation(len(crystals))[:_GRAPH_SAMPLE_SIZE])
    options = MemberOptions()
    with feature_loader.context.phase("featurise"):
        graphs = harness.neighbour_graphs(sample, options.neighbours)
        sites, bonds = build_reduced_graph(graphs, options.layers).values()
    # Normalize by the site count, since the sample can miss a few large cells.
    scale = float(crystals.site_counts.mean() / sample.site_counts.sum())
    return scale * len(sites), scale * len(bonds)


def prepare_graphs(feature_loader: FeatureLoader, crystals: Crystals) -> None:
    """Cache the graph networks' neighbor graphs and site embeddings."""
    harness.neighbour_graphs(crystals, MemberOptions().neighbours)
    if feature_loader.has_potential_features("embeddings"):
        for rows in harness.split_into_chunks(crystals.site_offsets, SITES_PER_CHUNK):
            feature_loader.context.site_features("sevennet-sites", crystals.take(rows))
