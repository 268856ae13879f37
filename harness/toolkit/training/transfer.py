"""Transfer learning: initializing a network from the weights of a parent run."""

from collections.abc import Collection, Mapping

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from harness.crystals.elements import SYMBOLS
from harness.models.elements import element_properties
from harness.models.parent import ParentModel
from harness.toolkit.nn.scaling import ConditionEmbedding, Standardiser
from harness.utils.errors import InputError

_SIMILARITY_PROPERTIES = ("MendeleevNumber", "Row", "Column", "Electronegativity", "CovalentRadius")
_NEAREST_ELEMENT_COUNT = 3  # training elements averaged to impute an unseen one


def inherit_weights(
    network: nn.Module,
    parent: ParentModel | None,
    *,
    prefix: str = "",
    own: Collection[nn.Module] = (),
    element_axes: Mapping[str, int] | None = None,
) -> None:
    """Copy the parent's weights into an initialized network.

    Input scaling statistics are copied too, since the weights depend on them. Other buffers are
    unchanged, as is an output layer whose size differs from the parent's.

    Args:
        network: The module to modify in place.
        parent: The model's `parent`. With None, the function does nothing.
        prefix: The prefix of the network's tensor names in the parent's weights file.
        own: Submodules that keep their current weights.
        element_axes: Maps the name of each weight that has an element axis to that axis. Embeddings
            with a row per atomic number are detected automatically. Entries for elements that the
            parent was not trained on are imputed from similar elements.

    Raises:
        InputError: If the tensor names or shapes show that the architectures differ.
    """
    if parent is None:
        return
    saved = safetensors.torch.load_file(parent.directory / "weights.safetensors")
    sources = {k.removeprefix(prefix): v for k, v in saved.items() if k.startswith(prefix)}
    embeddings = [m for m in network.modules() if isinstance(m, ConditionEmbedding)]
    new_embeddings = [] if parent.has_same_conditions else embeddings
    targets = _get_inherited_tensors(network, [*own, *new_embeddings])
    axes = _find_element_embedding_axes(network) | {**(element_axes or {})}
    exempt = tuple(f"{name}." for name, module in network.named_modules() if module in embeddings)
    unmatched = (targets.keys() - sources.keys()) | (sources.keys() - network.state_dict().keys())
    if mismatches := sorted(name for name in unmatched if not name.startswith(exempt)):
        raise _make_architecture_error(mismatches[0], parent)
    with torch.no_grad():
        for name, value in targets.items():
            if value.shape == sources[name].shape:
                value.copy_(sources[name])
                if name in axes:
                    _impute_unseen_elements(value.movedim(axes[name], 0), parent.elements)
            elif not _is_output_size_mismatch(sources[name], value, parent.output_counts):
                raise _make_architecture_error(name, parent)
        # Zero-initialize the embedding of new conditions, which preserves the inherited function.
        for module in (module for module in new_embeddings if module.condition_count):
            for weight in module.layers[-1].parameters():
                weight.zero_()


def _get_inherited_tensors(
    network: nn.Module, excluded_modules: Collection[nn.Module]
) -> dict[str, Tensor]:
    excluded = {inner for module in excluded_modules for inner in module.modules()}
    tensors: dict[str, Tensor] = {}
    for name, module in network.named_modules():
        if module not in excluded:
            tensors.update(module.named_parameters(name, recurse=False))
            if isinstance(module, Standardiser) or hasattr(module, "running_mean"):
                tensors.update(module.named_buffers(name, recurse=False))
    return tensors


def _find_element_embedding_axes(network: nn.Module) -> dict[str, int]:
    return {
        f"{name}.weight": 0
        for name, module in network.named_modules()
        if isinstance(module, nn.Embedding) and module.num_embeddings == len(SYMBOLS)
    }


def _is_output_size_mismatch(
    parent_tensor: Tensor, child_tensor: Tensor, output_counts: tuple[int, int]
) -> bool:
    return parent_tensor.dim() == child_tensor.dim() and all(
        parent_size == size or parent_size * output_counts[1] == size * output_counts[0]
        for parent_size, size in zip(parent_tensor.shape, child_tensor.shape, strict=True)
    )


def _make_architecture_error(tensor_name: str, parent: ParentModel) -> InputError:
    options = ", ".join(parent.differing_options)
    detail = f" The parent was trained with {options}." if options else ""
    return InputError(
        f"The network's architecture differs from the parent's in tensor {tensor_name}.{detail} "
        "Specify the parent's layer sizes with --preset or --set."
    )


def _impute_unseen_elements(table: Tensor, known_elements: Collection[int]) -> None:
    """Replace the untrained rows of `table` with the mean row of the most similar `known_elements`.

    `table` is indexed by atomic number, or starts at hydrogen if it has no row for 0.
    """
    properties, offset = element_properties(_SIMILARITY_PROPERTIES), len(SYMBOLS) - len(table)
    properties = properties / properties[1:].std(axis=0)
    known = np.array(sorted(known_elements))
    for number in np.setdiff1d(np.arange(1, len(SYMBOLS)), known):
        distances = np.linalg.norm(properties[known] - properties[number], axis=1)
        nearest = known[np.argsort(distances, kind="stable")[:_NEAREST_ELEMENT_COUNT]]
        table[number - offset] = table[(nearest - offset).tolist()].mean(dim=0)
