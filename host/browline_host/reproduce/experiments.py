"""The registry of `reproduce` experiments. `--help` loads this module, so it imports none of them."""

EXPERIMENTS: dict[str, str] = {
    "mmea-table3": "browline_host.reproduce.mmea:reproduce_table3",
    "mmea-table4": "browline_host.reproduce.mmea:reproduce_table4",
    "mmea-fig8": "browline_host.reproduce.mmea:reproduce_figure8",
    **{
        f"segcodenet-table{index}": f"browline_host.reproduce.segcodenet.tables:reproduce_table{index}"
        for index in (2, 3, 4, 5)
    },
}
"""Each experiment's `module:function`, which maps an `ExperimentGrid` to an `ExperimentReport`."""
