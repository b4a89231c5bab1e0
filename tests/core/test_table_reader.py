import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import write

from bids_decode import tables
from bids_decode.errors import DataError
from bids_decode.inputs.events import read_label_map
from bids_decode.spaces.formats import read_header, space_of
from bids_decode.tables import read_table

CLEAN = "onset\tduration\ttrial_type\n1.5\t2\tcafé noir\n4.25\tn/a\tb\n"
SAVED = {
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "commas": CLEAN.replace("\t", ","),
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(".", ","),
    "quoted": 'onset,duration,"trial_type"\n"1,5",2,"café noir"\n"4,25",N/A,b\n',
    "title": "Run 1, exported\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace("\t", ";"),
    "header spelling": CLEAN.replace("onset\tduration\ttrial_type", " Onset \tDURATION\tTrial Type"),
    "empty rows and columns": CLEAN.replace("\n", "\t\t\n\t\t\n\n"),
    "padded": CLEAN.replace("\t", " \t "),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "spaces": 'onset  duration trial_type\n 1.5 2 "café noir"\n4.25 n/a b',
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_as_the_clean_one(tmp_path, form):
    table = read_table(write(tmp_path / "my events.tsv", SAVED[form]), required=["onset", "duration"])
    assert table.numbers("onset").tolist() == [1.5, 4.25]
    np.testing.assert_array_equal(table.numbers("duration"), [2, np.nan])
    assert table.text("trial_type") == ["café noir", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("onset\tduration\n1,500\t2\n", "line 2.*thousands"),
        ("onset\tduration\n1.5\t2\n2,5\t2\n", "line 3.*thousands"),
        ("onset,duration\n1,5,2\n", "line 2: 3 cells"),
        ("onset\tduration\n1:30\t2\n", "line 2.*not a number"),
        ("onset\tduration\ninf\t2\n", "not a number"),
        ("onset\tduration\tOnset \tONSET\n1\t2\t3\t4\n".replace("onset\t", "on set\t"), "3 columns named"),
        ("1\t2\n3\t4\n", "needs a header with the columns onset"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ('onset\tduration\tword\n1\t2\t"x\n3\t4\ty\n', "line 2: a quote is not closed"),
        (b"", "is empty"),
    ],
)
def test_unclear_tables_name_their_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_table(write(tmp_path / "events.tsv", content), required=["onset", "duration"]).numbers("onset")


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 10)
    with pytest.raises(DataError, match="above the limit"):
        read_table(write(tmp_path / "t.tsv", CLEAN))


@given(
    st.lists(st.tuples(*[st.floats(-1e6, 1e6, width=32)] * 3), min_size=2, max_size=30),
    st.sampled_from(["\t.", ",.", ";,", ";."]),
    st.sampled_from(["", "Signals of run 1\n", "\n\n"]),
)
def test_parcel_tables_round_trip(tmp_path_factory, rows, style, title):
    lines = [["a", "b c", "d"], *([repr(value).replace(".", style[1]) for value in row] for row in rows)]
    path = write(
        tmp_path_factory.getbasetemp() / "t.tsv", title + "".join(style[0].join(line) + "\n" for line in lines)
    )
    np.testing.assert_array_equal(space_of([path]).read([path]), np.float32(rows))


def test_parcels_are_found_by_name_and_a_clock_column_is_no_parcel(tmp_path):
    space = space_of([write(tmp_path / "a.tsv", "x\ty\n1\t2\n")])
    assert space.read([write(tmp_path / "b.tsv", "\ttime\ty\tx\n0\t0.0\t2\t1\n")]).tolist() == [[1, 2]]
    with pytest.raises(DataError, match="same atlas"):
        space.read([write(tmp_path / "c.tsv", "x\tz\n1\t2\n")])
    with pytest.raises(DataError, match="line 3: an empty row"):
        read_header([write(tmp_path / "e.tsv", "x\ty\n1\t2\n\t\n3\t4\n")])
    assert read_header([write(tmp_path / "f.tsv", "TR\ty\n5\t2\n\n3\t4\n\t\n")]).names == ("TR", "y")
    with pytest.raises(DataError, match="needs a header"):
        read_header([write(tmp_path / "d.tsv", "0.5\t1.5\n1\t2\n")])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.tsv", "task\tlabel\tstate\n\tfix\trest\n\tcue\tn/a\nx\tTask\tverbs\n"),
        ("map.csv", "Label;State;Task\r\nfix;rest\r\ncue;\r\nTask;verbs;x\r\n"),
        ("map.json", '{"fix": "rest", "cue": null, "x:Task": "verbs"}'),
    ],
)
def test_label_maps(tmp_path, name, content):
    assert read_label_map(write(tmp_path / name, content)) == {"fix": "rest", "cue": None, "x:Task": "verbs"}


@pytest.mark.parametrize("required", [(), ["label"]])
def test_a_table_pasted_from_a_page_reads_as_a_clean_one(tmp_path, required):
    path = write(tmp_path / "a.tsv", "```tsv\nlabel\tstate\nleft\N{NO-BREAK SPACE}hand\tmotor\n```\n")
    table = read_table(path, required=required)
    assert (table.text("label"), table.lines) == (["left hand"], [3])
