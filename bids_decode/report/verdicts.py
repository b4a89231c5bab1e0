"""What a frame decoder has shown. Its accuracy counts rest as a state, so it can be won without any condition."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any

from bids_decode.report.cautions import can_test, tells_apart
from bids_decode.report.results import Result
from bids_decode.report.wording import count


class Finding(StrEnum):
    STATES = auto()  # judged over all states: an older result, or one condition against rest
    CONDITIONS = auto()
    RIVALLED = auto()  # the conditions differ, but a control of the trials does about as well
    UNTESTED = auto()  # above chance among conditions, where the trials have no test that could confirm it
    UNCONFIRMED = auto()  # the same, where their test does not confirm it
    REST = auto()  # it only tells task from rest
    NOTHING = auto()


def list_frame_doubts(result: Result, trials: Result | None, people: Sequence[dict[str, Any]]) -> list[str]:
    """What speaks against frames that were decoded within each of the `people`, whose metrics these are.

    Between brief events, a control of frames can win by telling task from rest. Those of the trials then stand in.
    """
    judged = [own for own in people if trials is None or own.get("design") != "events"]
    doubts = [
        f"{control} does about as well with no brain data in {n_near} of {count(len(people), 'participant')}."
        for key, control in {"clock_is_near": "The time in the run", "motion_is_near": "Head motion"}.items()
        if (n_near := sum(bool(own.get(key)) for own in judged))
    ]
    if trials and result.beats_chance and not trials.beats_chance:
        doubts.append("The test of the trials does not confirm that the conditions can be told apart.")
    if trials and trials.metrics["rivals"]:
        doubts.append("A control with no brain data tells the trials apart about as well, and may explain this too.")
    return doubts


def judge_frames(result: Result, trials: Result | None) -> Finding:
    """`trials` is the trial result of the same task, if the page has one."""
    if "conditions" not in result.metrics or len(result.conditions) < 2:
        return Finding.STATES
    among = result.metrics["conditions"]
    if not among or among["balanced_accuracy_interval"][0] <= among["balanced_chance"]:
        return Finding.REST if result.has_rest and result.beats_chance else Finding.NOTHING
    if trials is None:
        return Finding.CONDITIONS
    if not can_test(trials.metrics):
        return Finding.UNTESTED
    if not tells_apart(trials.metrics):
        return Finding.UNCONFIRMED
    return Finding.RIVALLED if trials.metrics["rivals"] else Finding.CONDITIONS
