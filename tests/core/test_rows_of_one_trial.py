"""A trial that is listed in several rows is described by those that are selected."""

from pathlib import Path

import pytest

from bids_decode.errors import DataError
from bids_decode.inputs.conditions import interpret_events
from bids_decode.inputs.events import list_events
from bids_decode.settings.study import Labelling
from bids_decode.tables import Table


def read_trial(rows, **labelling):
    table = Table.of(Path("events.tsv"), ["onset", "duration", "trial_type", "extra"], [(10, 3, *row) for row in rows])
    (trial,) = interpret_events(list_events(table, Labelling(**labelling)), task="t", label_map={}, join_gap=2).trials
    return trial


@pytest.mark.parametrize("step", [1, -1])
def test_the_number_is_that_of_the_selected_row(step):
    rows = [("gain", 20), ("loss", 5)][::step]
    assert read_trial(rows, rated="extra", select=("trial_type=loss",)).value == 5
    assert read_trial([("picture", "n/a"), ("rated", 4)][::step], rated="extra").value == 4
    with pytest.raises(DataError, match="trial at 10 s has several rows"):
        read_trial(rows, rated="extra")


@pytest.mark.parametrize("step", [1, -1])
def test_a_trial_with_a_tested_row_never_trains(step):
    rows = [("cat", "picture"), ("dog", "sound")][::step]
    trial = read_trial(rows, select=("extra=picture",), test_select=("extra=sound",))
    assert (trial.label, trial.trains, trial.tests) == ("dog", False, True)
