"""How each condition differs from the others, in each feature."""

from typing import Any


def explain_split(*_: Any) -> dict[Any, Any]:
    return {}


def add_results(*_: Any) -> dict[str, Any]:
    return {}
