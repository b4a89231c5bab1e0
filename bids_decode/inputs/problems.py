"""Gathering faults, so that a user sees all of them at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from bids_decode.errors import UserError
from bids_decode.files import NotDownloadedError

MOST_SHOWN = 200
MOST_REASONS = 20


def list_reasons(left_out: Mapping[str, str]) -> str:
    """Why runs or people are left out, as the indented lines that end a message."""
    return "".join(f"\n  {name}: {reason}" for name, reason in list(left_out.items())[:MOST_REASONS])


class Problems:
    def __init__(self) -> None:
        self.errors: list[UserError] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.errors.append(error)

    def raise_any(self) -> None:
        """One error that lists every fault, with the exit code of the first."""
        absent = {path for error in self.errors if isinstance(error, NotDownloadedError) for path in error.paths}
        errors = [error for error in self.errors if not isinstance(error, NotDownloadedError)]
        errors = ([NotDownloadedError(sorted(absent))] if absent else []) + errors
        messages = list(dict.fromkeys(map(str, errors)))
        if len(messages) == 1:
            raise errors[0]
        if messages:
            kind = next(kind for kind in type(errors[0]).__mro__ if kind is not NotDownloadedError)
            more = f"\n- and {len(messages) - MOST_SHOWN} more" if len(messages) > MOST_SHOWN else ""
            joined = kind(f"{len(messages)} problems:\n- " + "\n- ".join(messages[:MOST_SHOWN]) + more)
            joined.remedy = errors[0].remedy
            raise joined
