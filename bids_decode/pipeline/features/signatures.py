"""Each run's signature, kept in the work folder so that a second call loads no signals."""

from collections.abc import Iterable

from bids_decode.pipeline.context import Context
from bids_decode.pipeline.features.participants import Participant
from bids_decode.pipeline.features.signals import Signals
from bids_decode.signals.signature import make_signature

REVISION = 1


def ensure_signatures(context: Context, people: Iterable[Participant]) -> dict[str, str]:
    """By run name."""
    return {signals.run.name: _ensure(context, signals) for person in people for signals in person.signals}


def _ensure(context: Context, signals: Signals) -> str:
    slot = context.slot(context.store.work / "signatures" / signals.slot.path.name, REVISION, signals.slot.fingerprint)
    if record := context.store.current(*slot):
        return record["Signature"]
    signature = make_signature(signals.load(), signals.run.usable, signals.run.timing.tr)
    with context.store.writing(*slot, []) as draft:
        draft.record["Signature"] = signature
    return signature
