"""Runs the `browline` command, in a subprocess or in the test's process."""

import json
import subprocess
import sys

from click.testing import CliRunner

from browline.cli.main import main


def run_cli(*args, exit_code=0, timeout=300, **options):
    """Run the command in a subprocess. `options` are those of `subprocess.run`."""
    command = [sys.executable, "-m", "browline", *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == exit_code, result.stderr
    return result


def run_cli_json(*args, **options):
    return json.loads(run_cli(*args, "--json", **options).stdout)


def invoke_cli(*args, exit_code=0):
    """Run the command in this process, which saves the interpreter's start-up time. Return click's Result."""
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def invoke_cli_json(*args, exit_code=0):
    return json.loads(invoke_cli(*args, "--json", exit_code=exit_code).stdout)


def collect_decisions(*args, **options):
    messages = map(json.loads, run_cli("run", "--json", *args, **options).stdout.splitlines())
    return [message for message in messages if "confidence" in message]
