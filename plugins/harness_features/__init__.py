"""Composition and structure featurizers, available to any model."""

from harness import FeaturizerSpec, hookimpl

_WARD_CITATION = "Ward et al., Phys. Rev. B 96, 024104 (2017); element data from matminer"


@hookimpl
def bench_featurizers() -> list[FeaturizerSpec]:
    return [
        FeaturizerSpec(
            "ward",
            "harness_features.ward.featurizers:Ward",
            "matminer's 273 Voronoi and composition descriptors",
            takes_formulas=True,
            citation=_WARD_CITATION,
        ),
        FeaturizerSpec(
            "ward-composition",
            "harness_features.ward.featurizers:WardComposition",
            "The 145 composition descriptors of ward",
            needs="composition",
            citation=_WARD_CITATION,
        ),
        FeaturizerSpec(
            "element-pairs",
            "harness_features.pairs:ElementPairs",
            "Element fractions, and bond proxies averaged over pairs of elements",
            needs="composition",
        ),
        FeaturizerSpec(
            "chemical-rules",
            "harness_features.rules:ChemicalRules",
            "Charge balance, electron counts, atomic orbitals and alloying rules",
            needs="composition",
            citation="Element data from pymatgen and matminer",
        ),
        FeaturizerSpec(
            "symmetry",
            "harness_features.symmetry:SymmetryFeaturizer",
            "The space group and the conventional cell, from moyopy",
        ),
    ]
