"""A class with no training row is never predicted."""

import numpy as np
import pytest

import harness
from fold_tables import write_classifier, write_labels


@pytest.mark.parametrize("logits", [[0, 1, 3], [-900, -900, 0]])
def test_class_without_training_rows_is_not_predicted(logits):
    request = write_labels(list("ababababcab"), split=["train"] * 8 + ["test"] * 3)
    plugins = [write_classifier(f"np.tile({logits}, (len(crystals), 1))")]
    (run,) = harness.run("ridge", plugins=plugins, **request)
    reloaded = harness.predict(run, ["Fe2O"], plugins=plugins)
    for columns in (run.to_frame(), reloaded):
        assert "c" not in set(columns["prediction"]) and not columns["p_c"].any()
        assert np.allclose(columns["p_a"] + columns["p_b"], 1)
