"""Writes a self-contained HTML report and its data as JSON. Each `render_` function escapes the text it receives."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any, NewType

from browline import atomic
from browline.evaluation.metrics import ConfusionMatrix
from browline.output_formats import REPORT_DATA, REPORT_DATA_NAME, REPORT_PAGE, REPORT_PAGE_NAME
from browline.output_paths import check_output_file
from browline.samples import Float64Array, Int64Array

Html = NewType("Html", str)


def check_report_directory(directory: Path, *, dataset: Path | None = None) -> None:
    """Raise InputError if `write_report` would fail, replace another program's file, or add a class to `dataset`."""
    check_output_file(directory / REPORT_PAGE_NAME, REPORT_PAGE, dataset=dataset)
    check_output_file(directory / REPORT_DATA_NAME, REPORT_DATA, dataset=dataset)


def write_report(directory: Path, title: str, sections: Iterable[Html], results: Mapping[str, Any]) -> Path:
    check_report_directory(directory)
    template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    data = json.dumps(results, ensure_ascii=False, indent=1).encode()
    page = template.substitute(
        title=escape(title), body="\n".join(sections), data_sha256=hashlib.sha256(data).hexdigest()
    )
    # In this order, an interrupted write never leaves data that differs from the page's checksum.
    (directory / REPORT_DATA_NAME).unlink(missing_ok=True)
    atomic.write_file(directory / REPORT_PAGE_NAME, page)
    atomic.write_file(directory / REPORT_DATA_NAME, data)
    return directory / REPORT_PAGE_NAME


def render_heading(text: str) -> Html:
    return Html(f"<h2>{escape(text)}</h2>")


def render_paragraph(text: str) -> Html:
    return Html(f"<p>{escape(text)}</p>")


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    def render_row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return Html(
        "<table>" + render_row("th", header) + "\n".join(render_row("td", cells) for cells in rows) + "</table>"
    )


def render_figure(png: bytes, caption: str) -> Html:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    return Html(f'<figure><img alt="" src="{source}"><figcaption>{escape(caption)}</figcaption></figure>')


def render_matrix(labels: Sequence[str], values: Int64Array, intensities: Float64Array) -> Html:
    """Rows are true classes and columns are predicted classes. `intensities` range from -1 (red) to 1 (blue)."""

    def render_cell(value: int, intensity: float) -> str:
        style = f"background:rgba({'214,69,65' if intensity < 0 else '37,99,235'},{0.75 * abs(intensity):.2f})"
        return f'<td style="{style}">{value}</td>' if value else "<td></td>"

    header = "".join(f"<th><span>{escape(label)}</span></th>" for label in labels)
    rows = (
        f"<tr><th>{escape(label)}</th>{''.join(map(render_cell, row, row_intensities))}</tr>"
        for label, row, row_intensities in zip(labels, values.tolist(), intensities.tolist(), strict=True)
    )
    return Html(f'<table class="matrix"><tr><th></th>{header}</tr>' + "\n".join(rows) + "</table>")


def format_summary(confusion: ConfusionMatrix) -> str:
    low, high = confusion.accuracy_interval
    return (
        f"Accuracy {confusion.accuracy:.1%} on {confusion.clip_count} clips (95% interval {low:.1%} to {high:.1%}); "
        f"macro F1 {confusion.compute_macro_average(confusion.f1):.1%}."
    )


def render_confusion_matrix(confusion: ConfusionMatrix) -> Html:
    return render_matrix(confusion.labels, confusion.counts, confusion.counts / confusion.support.clip(1)[:, None])


def render_confusion_sections(confusion: ConfusionMatrix) -> list[Html]:
    scores = zip(confusion.labels, confusion.support, confusion.precision, confusion.recall, confusion.f1, strict=True)
    rows = [(label, clip_count, *(f"{metric:.1%}" for metric in metrics)) for label, clip_count, *metrics in scores]
    return [
        render_paragraph(format_summary(confusion)),
        render_heading("Classes"),
        render_table(["Class", "Clips", "Precision", "Recall", "F1"], rows),
        render_heading("Confusion matrix"),
        render_paragraph("Each row is a true class, each column a predicted one."),
        render_confusion_matrix(confusion),
    ]
