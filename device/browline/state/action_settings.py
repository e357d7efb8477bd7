"""An `[[actions]]` table of settings.toml: its validation, and the expansion of its placeholders."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import field

from browline.errors import InputError
from browline.labels import make_label_key

MAX_ACTION_COUNT = 32
MAX_TIMEOUT_S = 600
PLACEHOLDER_PATTERN = re.compile(r"\{(label|trigger|t)\}")
_ENCODED_PLACEHOLDER_PATTERN = re.compile(r"%7B(label|trigger|t)%7D")

Trigger: TypeAlias = Literal["start", "end", "gesture"]


class ActionSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Error messages never contain `url` or `command`, which may hold a secret."""

    triggers: Trigger | Annotated[tuple[Trigger, ...], msgspec.Meta(min_length=1)] = field(name="on")
    label: Annotated[str, msgspec.Meta(min_length=1)] | None = field(name="label", default=None)
    """None matches every label."""
    command: tuple[str, ...] | str | None = field(name="command", default=None)
    """A string is decoded only so that validation can name the remedy."""
    url: str | None = field(name="url", default=None)
    name: str | None = field(name="name", default=None)
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=MAX_TIMEOUT_S)] = field(name="timeout_s", default=10.0)

    def __post_init__(self) -> None:
        if (self.command is None) == (self.url is None):
            raise ValueError("an action needs exactly one of `command` and `url`")
        if self.command is not None:
            _validate_command(self.command)
        if self.url is not None:
            _validate_url(self.url)

    def list_triggers(self) -> list[Trigger]:
        return [self.triggers] if isinstance(self.triggers, str) else list(self.triggers)

    def matches_event(self, trigger: Trigger, label: str) -> bool:
        return trigger in self.list_triggers() and make_label_key(self.label or label) == make_label_key(label)

    def expand_command(self, values: Mapping[str, str]) -> list[str]:
        """Raise InputError if the program would parse the label as an option."""
        arguments: list[str] = []
        for argument in self.command or ():
            if match := PLACEHOLDER_PATTERN.fullmatch(argument):
                argument = values[match[1]]
                if argument.startswith("-") and "--" not in arguments:
                    raise InputError('the label starts with "-", like an option. Put "--" before "{label}".')
            arguments.append(argument)
        return arguments

    def expand_url(self, values: Mapping[str, str]) -> str:
        """Return the URL fully encoded. Raise InputError if the label is a dot segment, which no encoding escapes."""
        from yarl import URL

        url = self.url or ""
        if values["label"] in (".", "..") and "{label}" in urlsplit(url).path:
            raise InputError(f"the label {values['label']!r} cannot be a path segment. Move {{label}} to the query.")
        return _ENCODED_PLACEHOLDER_PATTERN.sub(lambda match: quote(values[match[1]], safe=""), str(URL(url)))


def _validate_command(command: tuple[str, ...] | str) -> None:
    if isinstance(command, str) or not command or not command[0]:
        raise ValueError('`command` must be a list of a program and its arguments, such as ["aplay", "beep.wav"]')
    if any("\0" in argument for argument in command):
        raise ValueError("`command` contains a NUL character")
    # Inside a longer argument, such as the script of `sh -c`, a label could be evaluated as code.
    if PLACEHOLDER_PATTERN.search(command[0]) or any(
        PLACEHOLDER_PATTERN.search(argument) and not PLACEHOLDER_PATTERN.fullmatch(argument) for argument in command
    ):
        raise ValueError(
            "a placeholder in `command` must be a whole argument after the program. "
            "A script can read the environment variable BROWLINE_LABEL instead"
        )


def _validate_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        raise ValueError("`url` must have the form http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH]")
    if PLACEHOLDER_PATTERN.search(parts.netloc):
        raise ValueError("a placeholder in `url` must be in the path or the query")
