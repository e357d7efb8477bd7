from pathlib import Path
from typing import TYPE_CHECKING

import click

from browline.cli import options
from browline_host.commands.mask_options import add_mask_options

if TYPE_CHECKING:
    from browline_models.segcodenet.assembly import ObjectTable


@click.command("masks")
@click.argument("dataset", type=options.PATH)
@add_mask_options
@click.option(
    "--sheet",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE.jpg",
    help="Where to write the contact sheet.  [default: beside the masks]",
)
@click.option(
    "--compare",
    type=options.PATH,
    metavar="RUN",
    help="Only score this run's small mask network against the stored masks of the test split.",
)
@options.unused_state
@options.as_json
def command(
    dataset: Path,
    segmenter: str | None,
    objects: "ObjectTable | None",
    frames: int | None,
    starts: int | None,
    unlabelled: tuple[Path, ...],
    sheet: Path | None,
    compare: Path | None,
    as_json: bool,
) -> None:
    """Generate object masks for the frames that SegCodeNet samples. Repeat the command to resume it."""
    if sheet and sheet.suffix.lower() not in (".jpg", ".jpeg"):
        raise click.UsageError(f"--sheet {sheet} is not a JPEG file name. End it with .jpg.")
    if compare:
        if segmenter or objects or frames or starts or unlabelled or sheet:
            raise click.UsageError("--compare uses the run's table and segmenter. Omit the other mask options.")
        _compare_student(compare, dataset, as_json)
        return
    from browline.output_formats import CONTACT_SHEET
    from browline.output_paths import check_output_file

    if sheet:
        check_output_file(sheet, CONTACT_SHEET, dataset=dataset)
    from browline.datasets.dataset import open_dataset
    from browline_host.masks.generation import generate_masks, write_contact_sheet
    from browline_host.masks.store import MaskConfig, MaskStore
    from browline_host.masks.unlabelled import find_unlabelled_clips
    from browline_host.training.subsampling import PAPER_FRAMES, Subsampling, filter_decodable

    source_dataset = open_dataset(dataset)
    source_dataset.get_modalities(["rgb"])
    clips = filter_decodable(source_dataset.clips + find_unlabelled_clips(unlabelled))
    store = MaskStore(MaskConfig.with_defaults(segmenter, objects))
    sampling = Subsampling(frames or PAPER_FRAMES, starts or 1)
    counts = generate_masks(clips, sampling, store)
    sheet = sheet or store.directory / f"{dataset.resolve().name}.jpg"
    write_contact_sheet(sheet, clips, sampling, store)
    lines = [
        f"{counts['frames']} frames have masks ({counts['newly_painted']} new); "
        f"{counts['black']} show none of the objects.",
        *(f"{count:8}  {group}" for group, count in counts["frames_with"].items()),
        f"Contact sheet: {sheet}",
    ]
    options.print_result(as_json, {**counts, "folder": str(store.directory), "sheet": str(sheet)}, "\n".join(lines))


def _compare_student(run_directory: Path, dataset: Path, as_json: bool) -> None:
    from browline_host.training.segcodenet.run import evaluate_student

    frame_count, scores = evaluate_student(run_directory, dataset)
    lines = [f"{iou:8.2f}  {group}" for group, iou in scores.by_group.items()]
    options.print_result(
        as_json,
        {"frames": frame_count, "mean_iou": scores.mean, "any_object_iou": scores.foreground, "iou": scores.by_group},
        "\n".join(
            [f"IoU on {frame_count} test frames: mean {scores.mean:.2f}, any object {scores.foreground:.2f}.", *lines]
        )
        if lines
        else f"The segmenter detected no object in the {frame_count} test frames, so IoU is undefined.",
    )
