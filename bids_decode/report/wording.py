"""Numbers and labels as readers see them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

LONGEST_LABEL = 30


def is_known(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def percent(share: Any) -> str:
    """Rounding never turns a score with errors into a perfect one."""
    if not is_known(share):
        return "n/a"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def number(value: Any, digits: int = 2) -> str:
    return f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}") if is_known(value) else "n/a"


def tick(value: float) -> str:
    return f"{value:z.6g}".replace("-", "\N{MINUS SIGN}")


def p_value(p: Any) -> str:
    if not is_known(p):
        return "p undefined"
    # More decimals keep 0.0496 and 0.0504 from both reading as 0.05.
    n_decimals = next((n for n in (3, 4, 5) if round(p, n) != 0.05), 3)
    return "p < 0.001" if p < 0.001 else f"p = {p:.{n_decimals}f}"


def seconds(value: float) -> str:
    return f"{value:.4g} s"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def describe_flips(n_people: int, n_permutations: int) -> str:
    """Every pattern of signs is used if there are no more of them than permutations."""
    if 2**n_people <= 1 + n_permutations:
        return f"all {2**n_people:,} sign flips"
    return count(n_permutations, "random sign flip")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def uses_term(text: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})", text, re.IGNORECASE))


def join_words(words: Iterable[Any]) -> str:
    *first, last = map(str, words)
    return f"{', '.join(first)} and {last}" if first else last


def name_file(path: str, among: Sequence[str]) -> str:
    """Its suffix, with the entity before that if another file has the same."""
    *entities, suffix = path.rpartition("/")[2].split("_")
    return f"{entities[-1]}_{suffix}" if entities and sum(own.endswith(suffix) for own in among) > 1 else suffix


def shorten(label: str, longest: int = LONGEST_LABEL) -> str:
    """A label that fits in a plot, without the control characters that SVG forbids."""
    text = "".join(character if character.isprintable() else " " for character in label)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def shorten_all(labels: Iterable[str], longest: int = LONGEST_LABEL) -> list[str]:
    """Labels that shortening makes alike are told apart by their place in the list."""
    short = [shorten(label, longest) for label in labels]
    counts = Counter(short)
    return [f"{text} ({place})" if counts[text] > 1 else text for place, text in enumerate(short, 1)]
