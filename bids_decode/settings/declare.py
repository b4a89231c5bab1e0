"""How an option is declared. The parser, the Boutiques descriptor and the manual all read these fields."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Declaration:
    help: str
    kind: type  # of one value: str, int, float, bool (a flag) or Path
    choices: Collection[str] = ()
    words: Sequence[str] = ()  # accepted in place of a number, such as "auto"
    many: bool = False
    minimum: float | None = None
    maximum: float | None = None
    aliases: Sequence[str] = ()
    metavar: str | None = None

    def read(self, value: Any) -> Any:
        """The checked value, from command-line text, a configuration file or Python."""
        if self.many:
            return tuple(map(self._read_one, value if isinstance(value, list | tuple) else [value]))
        return self._read_one(value)

    def _read_one(self, value: Any) -> Any:
        if self.kind is bool:
            if not isinstance(value, bool):
                raise ValueError(f"needs true or false, not {value!r}")
            return value
        if self.kind in (int, float):
            return value if value in self.words else self._read_number(value)
        if not isinstance(value, str | int | os.PathLike) or value == "":
            raise ValueError(f"needs text, not {value!r}")
        if self.choices and value not in self.choices:
            raise ValueError(f"needs one of {', '.join(self.choices)}, not {value!r}")
        return Path(str(value)).expanduser() if self.kind is Path else str(value)

    def _read_number(self, value: Any) -> float:
        wanted = " or ".join(["a whole number" if self.kind is int else "a number", *map(repr, self.words)])
        try:
            number = self.kind(str(value))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"needs {wanted}, not {value!r}")
        if self.minimum is not None and number < self.minimum:
            raise ValueError(f"must be at least {self.minimum}, not {value}")
        if self.maximum is not None and number > self.maximum:
            raise ValueError(f"must be at most {self.maximum}, not {value}")
        return number


def option(default: Any, kind: type, help: str, **details: Any) -> Any:
    """A dataclass field that is also the command-line option of the same name."""
    return field(default=default, metadata={"option": Declaration(help, kind, **details)})


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")
