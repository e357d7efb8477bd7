import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzz_targets import FUZZ_TARGETS

# Each mutation is (offset, the number of bytes to remove, the bytes to insert).
MUTATIONS = st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 12), st.binary(max_size=6)), max_size=4)


@pytest.mark.parametrize("name", FUZZ_TARGETS)
def test_every_unmodified_seed_is_parsed(name, tmp_path):
    target = FUZZ_TARGETS[name]
    record_counts = [target.parse(seed, tmp_path) for seed in target.seeds]
    assert all(record_counts), record_counts


@pytest.mark.parametrize("name", FUZZ_TARGETS)
@given(seed_index=st.integers(0, 99), mutations=MUTATIONS)
def test_mutated_input_is_parsed_or_rejected(name, tmp_path_factory, seed_index, mutations):
    target = FUZZ_TARGETS[name]
    data = bytearray(target.seeds[seed_index % len(target.seeds)])
    for offset, length, replacement in mutations:
        start = offset % (len(data) + 1)
        data[start : start + length] = replacement
    target.run(bytes(data), tmp_path_factory.getbasetemp())


def iter_json_mutations(value):
    """Yield copies of `value` with one node replaced, removed or duplicated. Byte mutations seldom produce these."""
    yield from (0, 1, 25, 0.5, "imu", "sight", "gesture", None, False)
    if isinstance(value, dict):
        for key, child in value.items():
            siblings = {name: sibling for name, sibling in value.items() if name != key}
            yield from (siblings, siblings | {"other": child})
            yield from (value | {key: mutation} for mutation in iter_json_mutations(child))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            for replacement in ([], [child, child], *([mutation] for mutation in iter_json_mutations(child))):
                yield value[:index] + replacement + value[index + 1 :]


@pytest.mark.filterwarnings("error")
def test_manifest_with_one_mutation_runs_or_is_rejected(tmp_path):
    target = FUZZ_TARGETS["manifest"]
    manifest = json.loads(target.seeds[0])
    for key in ("labels", "layout", "tuning"):
        for mutation in iter_json_mutations(manifest[key]):
            target.run(json.dumps(manifest | {key: mutation}).encode(), tmp_path)
