"""Writes a replay's result as JUnit XML, for CI servers."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from browline import atomic
from browline.output_formats import JUNIT_CLASS_NAME, JUNIT_SUITE_NAME
from browline.replay.comparison import Comparison


def write_junit(path: Path, comparison: Comparison, name: str) -> None:
    suites = Element("testsuites")
    failure_count = str(int(not comparison.passed))
    suite = SubElement(suites, "testsuite", name=JUNIT_SUITE_NAME, tests="1", failures=failure_count, errors="0")
    properties = SubElement(suite, "properties")
    for key in ("agreement", "compared"):
        SubElement(properties, "property", name=key, value=str(getattr(comparison, key)))
    case = SubElement(suite, "testcase", classname=JUNIT_CLASS_NAME, name=_escape_control_characters(name))
    body = (
        SubElement(case, "system-out")
        if comparison.passed
        else SubElement(case, "failure", message=_escape_control_characters(comparison.summary))
    )
    body.text = "\n".join(map(_escape_control_characters, [comparison.summary, *map(str, comparison.mismatches)]))
    atomic.write_file(path, tostring(suites, "utf-8", xml_declaration=True))


def _escape_control_characters(text: str) -> str:
    """XML cannot hold control characters, so they are written as Python escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
