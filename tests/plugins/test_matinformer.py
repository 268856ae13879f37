import json

import numpy as np
import pytest
import torch
from pymatgen.symmetry.analyzer import SpacegroupAnalyzer
from pymatgen.symmetry.groups import SpaceGroup

import harness
from harness_features.symmetry import SymmetryFeaturizer
from harness_matinformer.model import DeMatInFormer, MatInFormer, _set_token_tables
from harness_matinformer.network import RobertaEncoder
from harness_matinformer.space_groups import tokenize_space_group
from harness_matinformer.tokens import VOCABULARY_SIZE, Tokenizer, load_token_tables
from helpers import build_roberta_reference, run_padded_roberta, sample_structures

TINY_OPTIONS = {"epochs": 2, "pretrain_epochs": 1, "width": 32, "feed_forward": 32}
TINY_PAPER_OPTIONS = {"epochs": 1, "layers": 1, "width": 32, "heads": 4, "feed_forward": 32}


def test_space_group_225_tokens():
    assert tokenize_space_group(225) == [
        *("F 4/m -3 2/m", "225", "192", "m-3m", "cubic", "m-3m", "centrosymmetric", "non-polar"),
        *("F", "4/m", "-3", "2/m"),
    ]


def test_space_group_tokens_match_reference_values():
    tokens = [tokenize_space_group(number) for number in range(1, 231)]
    assert sum(group[6] == "centrosymmetric" for group in tokens) == 92
    assert sum(group[7] == "polar" for group in tokens) == 68
    assert tokens[40][7] == "polar"  # Aea2, which the authors' table has wrong
    assert {group[5] for group in tokens} == {g[3] for g in tokens if g[6] == "centrosymmetric"}
    for number in range(1, 231, 7):
        expected = SpaceGroup.from_int_number(number)
        assert int(tokens[number - 1][2]) == expected.order
        assert tokens[number - 1][4] == expected.crystal_system
    assert load_token_tables()["groups"].max() < VOCABULARY_SIZE
    assert load_token_tables()["matscholar"].any(axis=1).sum() == 103


@pytest.mark.data
def test_space_groups_agree_with_spglib(jarvis):
    crystals = sample_structures(jarvis, 200, seed=2)
    expected = [
        SpacegroupAnalyzer(s, 0.01, -1).get_space_group_number() for s in crystals.to_pymatgen()
    ]
    assert np.mean(SymmetryFeaturizer()(crystals)[:, 0] == expected) >= 0.99


def test_unpadded_encoder_matches_padded_roberta(demo):
    torch.manual_seed(0)
    encoder, crystals = RobertaEncoder(3, 32, 4, 64, dropout=0.1).eval(), demo.catalog.crystals
    _set_token_tables(encoder)
    for weight in encoder.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # zero biases would hide errors
    prefixes = load_token_tables()["groups"][np.arange(len(crystals)) % 230 + 1]
    tokens = Tokenizer(crystals, prefixes, harness.Context(0, "cpu"))(np.arange(40, 0, -1))
    assert not tokens.attention_mask.all()
    reference = build_roberta_reference(encoder).eval()
    reference.load_state_dict(encoder.roberta.state_dict())
    torch.testing.assert_close(
        encoder(tokens), run_padded_roberta(reference, encoder, tokens), atol=1e-5, rtol=1e-5
    )


def test_seeded_initialization_matches_roberta():
    torch.manual_seed(5)
    encoder = RobertaEncoder(2, 32, 4, 64, dropout=0.1)
    torch.manual_seed(5)
    actual, expected = encoder.roberta.state_dict(), build_roberta_reference(encoder).state_dict()
    assert list(actual) == list(expected)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_pretrained_weights_are_shared_between_seeds_and_models():
    options = TINY_OPTIONS | {"pretrain_rows": 200}
    runs = harness.run("matinformer", "demo-cv", options=options, seeds=[0, 1])
    runs += harness.run("de-matinformer", "demo-cv", options=options)
    assert [run.record.notes["pretraining"]["from_cache"] for run in runs] == [False, True, True]
    ids = runs[0].ids()
    assert not set(ids["pool"]) & {*ids["val"], *ids["test"]}


def test_paper_preset_has_published_architecture():
    paper = MatInFormer.resolve_options("paper", {}, "matinformer")
    assert (paper.layers, paper.width, paper.heads, paper.feed_forward) == (8, 768, 12, 3072)
    assert paper.per_atom is False


def create_paper_model(model_class, **overrides):
    options = model_class.resolve_options("paper", overrides, model_class.__name__)
    return model_class(options, harness.Context(0, "cpu"))


def test_paper_preset_initializes_token_embeddings_from_standard_normal():
    torch.manual_seed(0)
    network = create_paper_model(MatInFormer, **TINY_PAPER_OPTIONS).build()
    embeddings = network.encoder.roberta.embeddings
    tokens = embeddings.word_embeddings.weight.detach()[1:]  # row 0 is the padding token
    assert (tokens.mean().item(), tokens.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert embeddings.position_embeddings.weight.std().item() == pytest.approx(0.02, rel=0.05)


def test_paper_preset_residual_fusion_has_published_layer_sizes():
    with torch.device("meta"):
        network = create_paper_model(DeMatInFormer).build()
    linear_layers = [layer for layer in network.fusion if isinstance(layer, torch.nn.Linear)]
    sizes = [(layer.in_features, layer.out_features) for layer in linear_layers]
    assert sizes == [(1041, 1536), (1536, 768)]


def test_paper_preset_pretraining_holds_out_validation_rows(monkeypatch):
    train, tokenize = harness.train, Tokenizer.__call__
    rows_by_mode = {"train": set(), "val": set()}

    def record_rows(tokenizer, rows):
        rows_by_mode["train" if torch.is_grad_enabled() else "val"].update(rows.tolist())
        return tokenize(tokenizer, rows)

    def train_and_record(*args, **kwargs):
        with monkeypatch.context() as patch:
            if kwargs.get("stage") == "pretrain":
                patch.setattr(Tokenizer, "__call__", record_rows)
            train(*args, **kwargs)

    monkeypatch.setattr(harness, "train", train_and_record)
    options = TINY_PAPER_OPTIONS | {"pretrain_epochs": 2, "pretrain_rows": 100}
    (run,) = harness.run("matinformer", "demo-cv", preset="paper", options=options)
    assert rows_by_mode == {"train": set(range(95)), "val": set(range(95, 100))}
    curve = json.loads((run.path / "curve.json").read_text())
    val_losses = [entry["val_loss"] for entry in curve if entry["stage"] == "pretrain"]
    assert len(val_losses) == 2 and np.isfinite(val_losses).all()


def test_paper_run_without_stored_fusion_option_loads_as_joint_fusion(demo):
    options = TINY_PAPER_OPTIONS | {"pretrain": False, "fusion": "joint", "fused_width": 16}
    (run,) = harness.run("de-matinformer", "demo-cv", preset="paper", options=options)
    crystals = demo.catalog.crystals.take(np.arange(8))
    expected = harness.load_model(run.path).predict(crystals)
    record_path = run.path / "record.json"
    record = json.loads(record_path.read_text())
    del record["options"]["fusion"], record["changed_options"]["fusion"]
    record_path.write_text(json.dumps(record))
    np.testing.assert_array_equal(harness.load_model(run.path).predict(crystals), expected)
