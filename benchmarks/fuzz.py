"""Fuzzes one of Browline's parsers. It needs `pip install atheris`, except with --seeds-only.

The corpus, and any input that crashes or hangs, are stored in build/fuzz/PARSER.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path

# benchmarks.common is not imported: atheris instruments only the modules that are imported after it.
OUTPUT_DIRECTORY = Path(__file__).parents[1] / "build" / "fuzz"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", metavar="PARSER", help="a key of FUZZ_TARGETS in tests/support/fuzz_targets.py")
    parser.add_argument("seconds", nargs="?", type=int, default=600)
    parser.add_argument("--seeds-only", action="store_true", help="run the seed corpus once, without fuzzing")
    arguments = parser.parse_args()
    if not arguments.seeds_only:
        import atheris
    with nullcontext() if arguments.seeds_only else atheris.instrument_imports(include=["browline"]):
        from tests.support.fuzz_targets import FUZZ_TARGETS

    target = FUZZ_TARGETS[arguments.target]
    (corpus := OUTPUT_DIRECTORY / arguments.target / "corpus").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    logging.disable()
    warnings.simplefilter("error")  # A warning, such as NumPy's for an overflow, would reach the user's terminal.
    with tempfile.TemporaryDirectory() as directory:

        def run_input(data):
            target.run(data, Path(directory))

        if arguments.seeds_only:
            for seed in target.seeds:
                run_input(seed)
            print(f"Ran {len(target.seeds)} seeds, without fuzzing.")
            return
        flags = [f"-max_total_time={arguments.seconds}", f"-artifact_prefix={corpus.parent}/"]
        atheris.Setup([sys.argv[0], str(corpus), *flags, "-timeout=20", "-max_len=4096"], run_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
