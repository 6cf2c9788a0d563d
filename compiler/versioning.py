"""Bringing a stored document up to the newest version of its format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onespike.compiler.errors import InputError

Document = dict[str, Any]
Migration = Callable[[Document], Document]


def migrated(document: object, name: str, migrations: Sequence[Migration]) -> Document:
    """A document of the format `name`, after each migration that its version has yet to pass.

    The first migration leads from version 1 to 2. Raises ValueError for another format.
    """
    if not isinstance(document, dict) or document.get("format") != name:
        raise ValueError(f'its header does not say "{name}"')
    version, newest = document.get("version"), len(migrations) + 1
    if not isinstance(version, int) or version not in range(1, newest + 1):
        raise InputError(
            f"it has format version {version!r:.20}, and this onespike reads up to version "
            f"{newest}; upgrade onespike"
        )
    for migrate in migrations[version - 1 :]:
        document = migrate(document)
    return document | {"version": newest}
