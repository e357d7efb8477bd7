"""The modules and layout that an architecture provides for export to the device."""

from dataclasses import dataclass

import torch
from torch import nn

from browline.inference.layout import ModelLayout
from browline.inference.networks import Arrays, Graph, Networks
from browline.samples import Float32Array


@dataclass(frozen=True)
class Deployable:
    layout: ModelLayout
    modules: dict[str, nn.Module]
    """A module for each of `layout.graph_names`.

    An encoder's input is its steps. A window module's inputs are the features and mask of each of its encoders, and
    its output is a tuple of embeddings.
    """
    credits: tuple[str, ...] = ()

    def build_networks(self, device: torch.device | str = "cpu") -> Networks:
        """Wrap the float modules as `Networks` that the device pipeline can run."""
        return Networks(self.layout, {name: _wrap_as_graph(module, device) for name, module in self.modules.items()})


def _wrap_as_graph(module: nn.Module, device: torch.device | str) -> Graph:
    module.to(device).eval()

    def run_module(inputs: Arrays) -> list[Float32Array]:
        with torch.inference_mode():
            outputs = module(*(torch.tensor(array, device=device) for array in inputs.values()))
        return [output.cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run_module
