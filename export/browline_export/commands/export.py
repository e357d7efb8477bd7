from pathlib import Path

import click

from browline.cli import options


@click.command("export")
@click.argument("run", type=options.PATH, required=False)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path, dir_okay=False), required=True, help="The .brow file to write."
)
@click.option(
    "--starter", is_flag=True, help="Add camera encoders, for teaching, to the default model or to an IMU run."
)
@click.option("--backbone", metavar="NAME", help="For --starter: a timm model or `sketch`.  [default: as for train]")
@options.unused_state
@options.as_json
def command(run: Path | None, output: Path, starter: bool, backbone: str | None, as_json: bool) -> None:
    """Turn a training run into one int8 model file."""
    if not starter and (run is None or backbone):
        raise click.UsageError("give RUN, or --starter. --backbone applies only to --starter and to train.")
    from tempfile import TemporaryDirectory

    from browline.output_formats import MODEL
    from browline.output_paths import check_output_file

    check_output_file(output, MODEL)  # before torch, which takes seconds to load
    from browline.model.archive import DEFAULT_MODEL_PATH
    from browline_export.convert.default_model import export_default_model
    from browline_export.convert.export_run import export_run
    from browline_export.training_run import load_run
    from browline_models.fusion.assembly import DEFAULT_BACKBONE

    if run is not None:
        check_output_file(output, MODEL, dataset=Path(load_run(run)[0].dataset))
    with TemporaryDirectory() as temporary_directory:
        run_model_path = Path(temporary_directory, "imu.brow") if starter else output
        if run is not None:
            provenance = export_run(run, run_model_path)
        if starter:
            provenance = export_default_model(
                run_model_path if run else DEFAULT_MODEL_PATH, backbone or DEFAULT_BACKBONE, output
            )
    size_bytes = output.stat().st_size
    message = f"Wrote {output} ({size_bytes / 1e6:.1f} MB)."
    if provenance.float_accuracy is not None:
        message += (
            f" Quantisation check, on training clips: {provenance.float_accuracy:.1%} in float, "
            f"{provenance.int8_accuracy:.1%} in int8."
        )
    options.print_result(
        as_json,
        {
            "float_accuracy": provenance.float_accuracy,
            "int8_accuracy": provenance.int8_accuracy,
            "model": str(output),
            "bytes": size_bytes,
        },
        message,
    )
