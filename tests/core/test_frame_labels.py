import csv
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import read_tsv, write

from bids_decode import read_states
from bids_decode.errors import DataError
from bids_decode.events import Event, count_overlaps, join_events

HEADER = "onset\tduration\ttrial_type\n"


def label(tmp_path, rows, n_frames=10, tr=1.0, lag=0, **options):
    text = HEADER + "".join("\t".join(map(str, row)) + "\n" for row in rows)
    states = read_states(write(tmp_path / "events.tsv", text), n_frames=n_frames, tr=tr, lag=lag, **options)
    return "".join({None: "?", "rest": "."}.get(state, state) for state in states)


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ([(2, 3, "a")], {}, "..aaa....."),
        ([(2, 3, "a")], {"lag": 2.4}, "....aaa..."),
        ([(2, 3, "a")], {"start": 0.5}, "..aaa....."),
        ([(2.2, 3, "a")], {"start": 0.5}, "..aaa....."),
        ([(2.2, 3, "a")], {}, "...aaa...."),
        ([(2.16, 2.16, "a")], {"tr": 0.72}, "...aaa...."),
        ([(0, 1.44, "a")], {"tr": 0.72, "lag": 6}, "........aa"),
        ([(-3, 5, "a"), (5, 1, "b")], {"lag": 2}, "aaaa...b.."),
        ([(0, 9, "a"), (3, 2, "b")], {}, "aaabbaaaa."),
        ([(0, 2, "b"), (0, 5, "a")], {}, "bbaaa....."),
        ([(2.5, 0, "a"), (6, "n/a", "b")], {}, "...a..b..."),
        ([(-5, 0, "a"), (1, 1, "b"), (3, 1, "b")], {"join_gap": 0}, ".b.b......"),
        ([(1, 0.5, "a"), (3.5, 0.5, "a"), (7, 1, "a")], {}, ".aaaa..a.."),
        ([(1, 1, "a"), (2.2, 0.2, "b"), (4, 1, "a")], {}, ".a.ba....."),
        ([(0, 8, "b"), (1, 1, "a"), (3, 1, "a")], {}, "bababbbb.."),
        ([(1, 2, "n/a"), (5, 1, "a")], {}, ".??..a...."),
        ([(0, 6, "a"), (1, 2, "")], {}, "aaaaaa...."),
        ([(1, -4, "a"), (5, 1, "b"), ("n/a", 1, "b")], {}, ".????b...."),
        (
            [(1, 2, "cue"), (3, 1, "x"), (5, 1, "y"), (7, 1, "fix")],
            {"label_map": {"cue": None, "x": "a", "y": "a", "fix": "rest"}},
            ".??aaa....",
        ),
        ([(1, 2, "Rest"), (4, 1, "a")], {}, "....a....."),
        ([(1, 2, "a"), (5, 1, "b")], {"label_map": {"rest": None}}, "?aa??b????"),
        ([(1.2, 0.5, "a"), (5.4, 0.1, "b")], {}, "..a...b..."),
        ([(1.2, 0.5, "a"), (1.7, 3, "rest")], {}, "..a......."),
        ([(1.2, 0.5, "a"), (1.8, 2, "b")], {}, "..bb......"),
        ([(0, 3.6, "a"), (4.4, 3, "b")], {}, "aaaaabbb.."),
        ([(0, 4, "a"), (5, 3, "b")], {}, "aaaa.bbb.."),
        ([(1, 1, "b"), (1, 1, "a"), (4, 1, "a"), (4, 1, "rest")], {}, ".a+b..a....."),
        ([(1, 1, "b"), (1.001, 1, "a"), (4, 1, "a")], {"label_map": {"a+b": "c"}}, ".c..a....."),
        ([(1, 1, "b"), (1, 1, "a"), (4, 1, "c")], {"label_map": {"b": None}}, ".a..c....."),
        ([(0.5, 2, "a"), (0.9, 0, "left"), (5, 2, "b"), (5.8, 0.4, "left")], {}, ".aa..bb..."),
        ([(0.1, 0, "a"), (0.6, 0, "Button"), (5.1, 0, "b"), (6.6, 0, "Button")], {}, ".a....b..."),
        ([(0, 4, "a"), (1, 2, "response"), (5, 4, "b"), (6, 2, "response")], {}, "aaaa.bbbb."),
        ([(0, 4, "a"), (1, 0, "rt"), (5, 4, "b")], {"label_map": {"rt": "r"}}, "araa.bbbb."),
        ([(0, 2, "a"), (2, 3, "response"), (5, 2, "b")], {}, "aaresponseresponseresponsebb..."),
        ([(0, 3, "t"), (1, 0.5, "a"), (5, 3, "t"), (6, 0.5, "b")], {}, "tat..tbt.."),
        ([(0, 12, "t"), (1, 0.5, "a"), (2, 0, "keypress"), (20, 1, "b")], {"n_frames": 22}, "tatttttttttt........b."),
        ([(0, 2, "a"), (2, 3, "Fixation_cross"), (5, 2, "b"), (7, 1, "ITI")], {}, "aa...bb..."),
        ([(0, 2, "a"), (2, 1, "fix")], {"label_map": {"fix": "fix"}}, "aafix......."),
        ([(0, 1, "'a'"), (4, 1, "a'"), (8, 1, "'b'")], {}, "'a'...'a'...'b'."),
        ([(0, 1, "a"), (4, 1, "a'")], {}, "a...a'....."),
        ([], {}, "??????????"),
    ],
)
def test_rules(tmp_path, rows, options, expected):
    assert label(tmp_path, rows, **options) == expected


def test_words_that_pandas_takes_for_missing_are_labels(tmp_path):
    path = write(tmp_path / "events.tsv", HEADER + "0\t1\tNULL\n1\t1\tNA\n2\t1\tNone\n3\t1\t01\n4\t1\ta/b c\n")
    assert read_states(path, n_frames=5, tr=1, lag=0).tolist() == ["NULL", "NA", "None", "01", "a/b c"]


@pytest.mark.parametrize(
    "labels", [("Face", "face"), ("left hand", "left  hand"), ("a b", "a_b"), ("1", "1.0"), ("a", "'a'")]
)
def test_labels_that_look_alike_are_refused_until_mapped(tmp_path, labels):
    rows = [(1, 1, labels[0]), (5, 1, labels[1])]
    with pytest.raises(DataError, match="differ only in"):
        label(tmp_path, rows)
    assert label(tmp_path, rows, label_map=dict.fromkeys(labels, "a")) == ".a...a...."
    assert label(tmp_path, rows, label_map={name: name for name in labels}) == f".{labels[0]}...{labels[1]}...."


def test_signs_tell_labels_apart(tmp_path):
    assert label(tmp_path, [(1, 1, "x-1"), (5, 1, "x1")]) == ".x-1...x1...."


@pytest.mark.parametrize(
    "rows",
    [
        [(2000, 3000, "a"), (6000, 3000, "b")],
        [(2, 3000, "a"), (6, 3000, "b")],
        [(onset, 500, "ab"[onset % 2]) for onset in range(5, 390, 45)],
        [(onset, 100, "ab"[onset % 2]) for onset in range(5, 390, 5)],
    ],
)
def test_milliseconds_are_refused(tmp_path, rows):
    with pytest.raises(DataError, match="milliseconds"):
        label(tmp_path, rows, n_frames=400)


def test_joins_and_overlaps_are_counted():
    events, n_joined = join_events([Event(0, 1, "a"), Event(2, 1, "a"), Event(3, 4, "a"), Event(5, 1, "b")], 2)
    assert (n_joined, count_overlaps(events)) == (1, 1)


EVENTS = st.lists(
    st.tuples(st.integers(0, 140), st.integers(1, 30), st.sampled_from("abc")),
    min_size=1,
    max_size=12,
    unique_by=lambda row: row[0],
)


@given(EVENTS, st.sampled_from([0.72, 1.0, 2.5]), st.sampled_from([0, 3, 6]), st.randoms())
def test_neither_the_order_of_rows_nor_the_alphabet_decides(tmp_path_factory, rows, tr, lag, random):
    folder, rows = tmp_path_factory.getbasetemp(), [(onset / 4, length / 4, name) for onset, length, name in rows]
    expected, reverse = label(folder, rows, 60, tr, lag), str.maketrans("abc", "zyx")
    random.shuffle(rows)
    assert label(folder, [(*row[:2], row[2].translate(reverse)) for row in rows], 60, tr, lag) == expected.translate(
        reverse
    )


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 30)), min_size=1, max_size=8), st.sampled_from([0.72, 2.5])
)
def test_events_that_do_not_overlap_label_the_frames_within_them_and_the_first_after(tmp_path_factory, spans, tr):
    edges = np.cumsum(np.array(spans) + np.array([1, 0])).reshape(-1, 2) / 4
    rows = [(onset, end - onset, name) for (onset, end), name in zip(edges, "abcdefgh", strict=False)]
    found, times = np.array(list(label(tmp_path_factory.getbasetemp(), rows, 220, tr))), np.arange(220) * tr + 1e-4
    for onset, duration, name in rows:
        assert (found[(onset <= times) & (times < onset + duration)] == name).all()
        assert found[np.searchsorted(times, onset)] != "."
        assert (times[found == name] >= onset).all() and (times[found == name] < onset + duration + tr + 1e-3).all()


def check_no_event_is_taught_as_rest(path, column, *, n_frames, tr, start=0):
    with path.open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file, delimiter="\t"))
    if table and column not in table[0]:
        with pytest.raises(DataError, match="has no column"):
            read_states(path, n_frames=n_frames, tr=tr)
        return 0
    states, n_checked = read_states(path, n_frames=n_frames, tr=tr, start=start, lag=0, label_column=column), 0
    for row in table:
        is_trial = not re.fullmatch(
            r"|n/a|rest|fix.*|i[st]i|blank|.*(rt|response|press|button)", row[column].strip().lower()
        )
        if is_trial and row["onset"] != "n/a" and (frame := np.ceil((float(row["onset"]) - start - 1e-4) / tr)) >= 0:
            # The last row of a block may end before the next frame.
            around = states[max(0, int(frame) - 1) : int(frame) + 1]
            assert frame >= n_frames or around[-1] != "rest" or around[0] == row[column], (path.name, row)
            n_checked += 1
    return n_checked


def test_every_real_events_file(real_data):
    paths = sorted((real_data / "events").glob("*.tsv"))
    assert len(paths) == 22
    counts = [
        check_no_event_is_taught_as_rest(p, "trial_type", n_frames=1200, tr=tr) for p in paths for tr in (0.72, 2)
    ]
    assert sum(counts) > 1000


def test_every_real_schedule(real_data):
    n_checked = 0
    for listing in sorted(real_data.glob("designs/*/runs.tsv")):
        for run in read_tsv(listing).itertuples():
            if (path := listing.parent / f"{run.run}_events.tsv").exists():
                timing = {"n_frames": run.n_frames, "tr": run.RepetitionTime, "start": run.StartTime}
                n_checked += check_no_event_is_taught_as_rest(path, "trial_type", **timing)
    assert n_checked > 10_000


def test_real_trials_join_into_blocks(real_data):
    path = real_data / "events/haxby_trials_in_blocks_events.tsv"
    assert (read_states(path, n_frames=121, tr=2.5, lag=0) != "rest").sum() == 72
