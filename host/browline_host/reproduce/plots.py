"""Charts for the reports."""

import io
from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from browline.evaluation.report import Html, render_figure
from browline.samples import Image

Curves = Mapping[str, tuple[Sequence[float], Sequence[float]]]
"""The x and y values of each curve, by name."""

MAX_COLUMNS = 3
MAX_THUMBNAILS = 10


def encode_png(figure: Figure) -> bytes:
    with io.BytesIO() as png:
        figure.savefig(png, format="png", dpi=110)
        return png.getvalue()


def render_curves(panels: Mapping[str, Curves], x_label: str, y_label: str, caption: str) -> Html:
    """Draw one panel for each title in `panels`, with a common y axis."""
    column_count = min(len(panels), MAX_COLUMNS)
    row_count = ceil(len(panels) / column_count)
    figure, first_axes = Figure(figsize=(4 * column_count, 3.2 * row_count), layout="constrained"), None
    for index, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index, sharey=first_axes)
        first_axes = first_axes or axes
        for name, (x, y) in curves.items():
            axes.plot(x, y, marker="o", markersize=3, label=name.replace("$", r"\$"))
        axes.set(title=title.replace("$", r"\$"), xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    return render_figure(encode_png(figure), caption)


def render_bars(names: Sequence[str], series: Mapping[str, Sequence[float]], y_label: str, caption: str) -> Html:
    """Draw a group of bars for each of `names`, on a scale from 0 to 1."""
    figure = Figure(figsize=(float(np.clip(0.4 * len(names), 5, 30)), 4), layout="constrained")
    axes, width = figure.add_subplot(), 0.8 / len(series)
    for index, (label, values) in enumerate(series.items()):
        axes.bar(np.arange(len(names)) + (index + 0.5) * width - 0.4, values, width, label=label)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
    axes.set(ylabel=y_label, ylim=(0, 1))
    axes.legend(fontsize="small")
    return render_figure(encode_png(figure), caption)


def plot_attention(frame_indices: Sequence[int], attention: Sequence[float], streams: Sequence[Image]) -> bytes:
    """Return a PNG of each frame's attention weight, below thumbnails of the frames and their masks."""
    rows = np.unique(np.linspace(0, len(frame_indices) - 1, MAX_THUMBNAILS).round().astype(int))
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    image_axes, line_axes = figure.subplots(2)
    image_axes.imshow(np.vstack([np.hstack(list(images[rows])) for images in streams]))
    image_axes.set_xticks((np.arange(len(rows)) + 0.5) * streams[0].shape[2], [str(frame_indices[row]) for row in rows])
    image_axes.set_yticks([])
    line_axes.plot(frame_indices, attention, marker="o")
    line_axes.set(xlabel="Frame", ylabel="Attention", ylim=(0, 1))
    line_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return encode_png(figure)
