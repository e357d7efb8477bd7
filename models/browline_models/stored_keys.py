"""Separates a module's attribute names from its `state_dict` keys, which are stored in weights.pt and checkpoints."""

from operator import attrgetter
from typing import Any


def create_alias(stored_key: str) -> Any:
    """Return a read-only property for the submodule or buffer that is registered as `stored_key`.

    Set it with `add_module` or `register_buffer`. Assigning a module to the alias would register a second key.
    """
    return property(attrgetter(stored_key))
