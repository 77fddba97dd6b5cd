"""Serialize a network's state as safetensors, which cannot execute code when it is loaded."""

import safetensors.torch
from torch import nn


def serialize_weights(network: nn.Module) -> bytes:
    """Return the state of `network`, from any device and memory layout."""
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    return safetensors.torch.save(state)


def load_weights(network: nn.Module, weights: bytes, *, submodule: str = "") -> None:
    """Load the result of `serialize_weights`, or only the tensors of its `submodule`."""
    prefix = f"{submodule}." if submodule else ""
    state = {
        name.removeprefix(prefix): value
        for name, value in safetensors.torch.load(weights).items()
        if name.startswith(prefix)
    }
    network.load_state_dict(state)
