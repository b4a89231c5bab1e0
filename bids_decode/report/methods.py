"""What the methods text and the list of settings need to know about a call."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bids_decode.report.results import Result
from bids_decode.settings import list_options
from bids_decode.settings.conflicts import FEATURE_OPTIONS, TRAINING_ONLY
from bids_decode.settings.decoders import DECODERS

# Words in the reason for leaving a run out, and how a paper would put it.
EXCLUSIONS = {
    "--exclude": "by the investigators",
    "frames are usable": "for having too few usable frames",
    "--max-mean-fd": "for exceeding the limit on head motion",
    "no labelled event|no events file|matches --select": "for lack of events to decode",
    "no copy in|preprocessed": "for lack of preprocessed data in this space",
    "joined end to end": "as duplicates of other runs",
    "gives the networks": "because they were used to fit the networks",
    "": "because they could not be decoded",
}


def count_exclusions(summary: dict[str, Any]) -> dict[str, Any]:
    """The `people` and `tasks` of which nothing is left, and the number of `runs` for each reason."""
    left_out, kept = summary["left_out"], {f"sub-{label}" for label in summary["participants"]}
    named = {name.partition("_")[0] for name in left_out if name.startswith("sub-")}
    reasons = [reason for name, reason in left_out.items() if name.startswith("sub-") and "_" in name]
    return {
        "people": sorted(named - kept),
        "tasks": [name.removeprefix("task-") for name in left_out if name.startswith("task-")],
        "runs": Counter(next(text for words, text in EXCLUSIONS.items() if re.search(words, own)) for own in reasons),
    }


def list_used_options(
    options: dict[str, Any], results: Sequence[Result], *, features: str, has_motion: bool
) -> dict[str, Any]:
    """Those that have a value, and that these features, decoders and targets read."""
    trained = [own.metrics["decoder"] for own in results if own.metrics["training"] != "applied"]
    read = {"variant", "random_seed", *FEATURE_OPTIONS[features]}
    read |= {name for decoder in DECODERS.keys() & trained for name in DECODERS[decoder].options}
    sections = {"selection", "cleaning"}
    sections |= {"decoding"} if results else set()
    sections |= {"labelling"} if any(own.kind != "trait" for own in results) else set()
    unread = {"recipe", *(() if has_motion else ["fd_threshold"]), *(() if trained else TRAINING_ONLY)}
    read |= {option.name for option in list_options() if option.section in sections} - unread
    return {
        name: value
        for name, value in options.items()
        if name in read and value is not None and value is not False and value != []
    }


def drop_repeats(text: str, earlier: str | None) -> str:
    """Another task's paragraph, without the sentences of the `earlier` one, if the two have the same steps."""
    sentences, before = (re.split(r"(?<=\.)\s+(?=[A-Z(])", " ".join(own.split())) for own in (text, earlier or ""))
    if not earlier or len(sentences) != len(before):
        return text
    kept = [own for place, own in enumerate(sentences) if own not in before or place == 0]
    return " ".join([*kept, "All else was as described above."])
