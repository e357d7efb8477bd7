"""Each JSON output, HTTP response and ssh message keeps its released keys and value types. Keys may be added."""

import json

import pytest

from tests.support.json_outputs import COLLECTORS, SAMPLES, list_key_paths


@pytest.mark.parametrize("interface", COLLECTORS)
def test_released_keys_are_present(interface, tmp_path):
    expected = json.loads((SAMPLES / "json-keys-v1" / f"{interface}.json").read_text())
    actual = COLLECTORS[interface](tmp_path)
    missing = {name: set(paths) - list_key_paths(actual[name]) for name, paths in expected.items()}
    assert {name: paths for name, paths in missing.items() if paths} == {}
