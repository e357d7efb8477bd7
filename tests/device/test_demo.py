import os
import sys

from browline.demo import GESTURE_STARTS_S, NEW_ACTIVITY, NEW_GESTURE
from tests.support.cli import run_cli_json

BROWSER_SCRIPT = """
import sys, urllib.request, pathlib
pathlib.Path(__file__).with_name("page.html").write_bytes(urllib.request.urlopen(sys.argv[1]).read())
"""


def test_demo_teaches_opens_the_dashboard_and_exits(state_directory, tmp_path):
    (tmp_path / "browser.py").write_text(BROWSER_SCRIPT)
    env = os.environ | {"BROWSER": f"{sys.executable} {tmp_path / 'browser.py'} %s", "no_proxy": "127.0.0.1"}
    result = run_cli_json("demo", "--seconds", 5, env=env)
    assert result["before"][NEW_ACTIVITY] != result["after"][NEW_ACTIVITY] == NEW_ACTIVITY
    for start_s, gesture in zip(GESTURE_STARTS_S, result["gestures"], strict=True):
        assert gesture["gesture"] == NEW_GESTURE and 1 < gesture["t"] - start_s < 2
    assert result["live"]["activities"] == [NEW_ACTIVITY]
    assert "<title>Browline" in (tmp_path / "page.html").read_text() and not state_directory.exists()
