"""Gradients under bf16 autocast, which GPU training uses, must be close to fp32. Tested on a CPU."""

import pytest
import torch

import harness
from harness_meidnet.pair_kernels import compute_pair_sums_torch


class AbortTraining(BaseException):
    """Ends training. The conformance check would catch an ordinary exception."""


@pytest.mark.parametrize("model", ["de-matinformer", "alignn", "hybrid", "meidnet", "crystal-clip"])
def test_bf16_gradient_is_close_to_fp32(model, monkeypatch):
    gradients = []

    def record_gradients(state, loss, rows, epoch, *args, **kwargs):
        for bf16 in (False, True):
            torch.manual_seed(0)
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                result = loss(rows, epoch)
            total = result if isinstance(result, torch.Tensor) else result["loss"]
            parts = torch.autograd.grad(total, state.weights, allow_unused=True)
            gradients.append(torch.cat([part.flatten() for part in parts if part is not None]))
        raise AbortTraining

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that no member trains in another process
    monkeypatch.setattr("harness.toolkit.training.loop.run_training_step", record_gradients)
    monkeypatch.setattr("harness_meidnet.network.compute_pair_sums", compute_pair_sums_torch)
    overrides = {"mixed_precision": False} | ({"pretrain": False} if "former" in model else {})
    with pytest.raises(AbortTraining):
        harness.check_model(model, device="cpu", options=overrides)
    fp32, bf16 = gradients
    assert 1e-4 < (bf16 - fp32).norm() / fp32.norm() < 0.02
