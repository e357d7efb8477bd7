"""The paper's network: a feature extractor per stream, and a classifier over a clip's feature sequence."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from browline_models.backbones import ImageNormaliser, create_timm_backbone
from browline_models.stored_keys import create_alias

RGB, MASK = "rgb", "mask"
HIDDEN_SIZE = 1024
DROPOUT = 0.4


class Extractor(nn.Module):
    """Maps uint8 [n, height, width, 3] to features [n, `self.width`]."""

    normaliser: ImageNormaliser = create_alias("normalised")

    def __init__(self, backbone: str, *, pretrained: bool = True) -> None:
        super().__init__()
        self.network = create_timm_backbone(backbone, pretrained=pretrained).eval()
        self.add_module(
            "normalised", ImageNormaliser(self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"])
        )
        self.width: int = self.network.head_hidden_size

    def forward(self, frames: Tensor) -> Tensor:
        return cast(Tensor, self.network(self.normaliser(frames)))


class NetworkOutput(NamedTuple):
    logits: Tensor
    """[clips, classes]"""
    embedding: Tensor
    """[clips, hidden], the input of the last layer."""
    gates: Tensor
    """[clips, streams]"""
    attention: Tensor
    """[clips, frames], zero for missing frames."""


class BiLstm(nn.Module):
    """A bidirectional LSTM that skips missing frames at any position. Unlike a packed sequence, it exports to ONNX."""

    forward_lstm: nn.LSTM = create_alias("onwards")
    backward_lstm: nn.LSTM = create_alias("backwards")

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        for stored_key in ("onwards", "backwards"):
            self.add_module(stored_key, nn.LSTM(width, hidden_size, batch_first=True))

    def forward(self, steps: Tensor, valid: Tensor) -> Tensor:
        rank = valid.cumsum(1) - 1
        slots = torch.ones_like(valid).cumsum(1) - 1
        outputs = []
        for lstm, target_slots in ((self.forward_lstm, rank), (self.backward_lstm, rank[:, -1:] - rank)):
            # A [clips, slot, frame] selection matrix that moves the valid frames to the front, in reading order.
            selection = (slots[:, :, None] == target_slots[:, None]).to(valid.dtype) * valid[:, None]
            outputs.append(selection.transpose(1, 2) @ lstm(selection @ steps)[0])
        return torch.cat(outputs, 2)


class SequenceClassifier(nn.Module):
    """Stream-wise gates, a BiLSTM, frame-wise attention and a linear output layer.

    Each stream is projected to half of `hidden_size`.
    """

    def __init__(
        self,
        widths: Mapping[str, int],
        class_count: int,
        hidden_size: int = HIDDEN_SIZE,
        *,
        stream_attention: bool = True,
        frame_attention: bool = True,
        subtract_clip_mean: bool = False,
    ) -> None:
        super().__init__()
        self._subtract_clip_mean = subtract_clip_mean
        projected_width = hidden_size // 2
        self.projections = nn.ModuleDict(
            {
                stream: nn.Sequential(
                    nn.Dropout(DROPOUT), nn.Linear(width, projected_width), nn.BatchNorm1d(projected_width)
                )
                for stream, width in widths.items()
            }
        )
        is_gated = stream_attention and len(widths) > 1
        self.gates = nn.ModuleDict({stream: nn.Linear(projected_width, 1) for stream in widths if is_gated})
        self.lstm = BiLstm(projected_width * len(widths), hidden_size)
        self.attention = nn.Linear(2 * hidden_size, 1) if frame_attention else None
        self.embed = nn.Sequential(nn.Linear(2 * hidden_size, hidden_size), nn.BatchNorm1d(hidden_size), nn.ReLU())
        self.classify = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(hidden_size, class_count))

    def forward(self, features: Mapping[str, Tensor], valid: Tensor) -> NetworkOutput:
        """`features` maps each stream to [clips, frames, width]. `valid` is a [clips, frames] mask of 1 and 0."""
        streams, gates = [], []
        for name, projection in self.projections.items():
            stream = self._project_stream(projection, features[name], valid)
            gate = (
                self.gates[name](compute_masked_mean(stream, valid)).sigmoid()
                if self.gates
                else torch.ones_like(valid[:, :1])
            )
            streams.append(stream * gate[:, None])
            gates.append(gate)
        states = self.lstm(torch.cat(streams, 2), valid)
        attention = valid if self.attention is None else self.attention(states)[..., 0].sigmoid() * valid
        # The paper sums over 40 frames. Before a batch norm the mean is equivalent, and it also handles shorter clips.
        embedding = self.embed(compute_masked_mean(states * attention[..., None], valid))
        return NetworkOutput(self.classify(embedding), embedding, torch.cat(gates, 1), attention)

    def _project_stream(self, projection: nn.Module, features: Tensor, valid: Tensor) -> Tensor:
        if self._subtract_clip_mean:  # removes the static background, which the LSTM memorises on a small data set
            features = features - compute_masked_mean(features, valid)[:, None]
        if not self.training:
            return cast(Tensor, projection(features.flatten(0, 1)).reshape(features.shape[0], features.shape[1], -1))
        return scatter_valid_rows(
            projection(features[valid > 0]), valid
        )  # excludes padding from the batch-norm statistics


def compute_masked_mean(steps: Tensor, valid: Tensor) -> Tensor:
    return (steps * valid[..., None]).sum(1) / valid.sum(1, keepdim=True).clamp(min=1)


def scatter_valid_rows(rows: Tensor, valid: Tensor) -> Tensor:
    """Scatter one row per valid frame into a zero-filled [clips, frames, width] tensor."""
    return rows.new_zeros(*valid.shape, rows.shape[1]).index_put((valid > 0,), rows)
