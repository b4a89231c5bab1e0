"""What a frame decoder has shown. Its accuracy counts rest as a state, so it can be won without any condition."""

from enum import StrEnum, auto

from bids_decode.report.cautions import can_test, tells_apart
from bids_decode.report.results import Result


class Finding(StrEnum):
    STATES = auto()  # judged over all states: an older result, or one condition against rest
    CONDITIONS = auto()
    RIVALLED = auto()  # the conditions differ, but a control of the trials does about as well
    UNTESTED = auto()  # above chance among conditions, where the trials have no test that could confirm it
    UNCONFIRMED = auto()  # the same, where their test does not confirm it
    REST = auto()  # it only tells task from rest
    NOTHING = auto()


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
