import csv

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from studies import QUICK, compute, dry_run, write, write_tiny

from bids_decode import Results
from bids_decode.outputs.store import Store
from bids_decode.outputs.tables import read_tsv
from bids_decode.spaces.parcels import ParcelSpace
from bids_decode.spreadsheet import format_table


def is_formula(cell):
    try:
        float(cell)
    except ValueError:
        return cell.startswith(tuple("=+-@\t\r"))
    return False


def read_cells(path):
    with path.open(newline="") as file:
        return [cell for row in csv.reader(file, delimiter="\t") for cell in row]


def test_labels_are_inert_in_every_table_and_come_back_as_they_were(tmp_path):
    labels = ["=1+1", "+reward", "-loss", "@home"]
    rows = "".join(f"{2 + 16 * index}\t12\t{label}\n" for index, label in enumerate(labels))
    write_tiny(tmp_path / "study", events="onset\tduration\ttrial_type\n" + rows)
    out = compute(tmp_path / "study", tmp_path / "out", *QUICK, "--features", "voxels")
    assert [cell for path in out.rglob("*.tsv") for cell in read_cells(path) if is_formula(cell)] == []
    results = Results(out)
    assert set(results.predictions("x")["state"].dropna()) == {*labels, "rest"}
    assert set(results.table("x", "confusion")["predicted"]) >= set(labels)
    assert set(results.table("x", "states")["state"]) == {*labels, "rest"}


@given(st.lists(st.text("'=+-@\t\r\"1a.", min_size=1, max_size=4), min_size=1, max_size=4))
def test_any_text_is_written_inert_and_read_back_exactly(tmp_path_factory, cells):
    root = tmp_path_factory.mktemp("table")
    table = pd.DataFrame({"state": [*cells, None], cells[0]: -1.5})
    with Store(root, root / "work").writing(root / "result.json", "", []) as draft:
        draft.add_table(root / "table.tsv", table)
    written = read_cells(root / "table.tsv")
    assert not any(map(is_formula, written)) and written[-1] == "-1.5"
    read = read_tsv(root / "table.tsv")
    assert (list(read), read["state"].dropna().tolist()) == (list(table), cells)


def test_a_table_without_escapes_keeps_its_apostrophes(tmp_path):
    write(tmp_path / "table.json", {"Sources": []})
    assert read_tsv(write(tmp_path / "table.tsv", "state\n'=a\n=b\n'c\n"))["state"].tolist() == ["'=a", "=b", "'c"]


def test_maps_of_parcels_are_inert_and_read_back(tmp_path):
    space, maps = ParcelSpace(("=1+1", "-left", "'@x", "plain")), np.float32([[1, -2, 3, 4], [5, 6, 7, -8]])
    with (tmp_path / "maps.tsv").open("wb") as file:
        space.encode(maps, ["a", "b"])[0].write(file)
    assert not any(map(is_formula, read_cells(tmp_path / "maps.tsv")))
    np.testing.assert_array_equal(space.read([tmp_path / "maps.tsv"]), maps)


def test_the_dry_runs_table_is_inert(tmp_path, capsys):
    write_tiny(tmp_path, events="onset\tduration\ttrial_type\n4\t16\t=1+1\n30\t16\tb\n")
    assert dry_run(capsys, tmp_path)[0]["frames_per_state"].str.startswith("'=1+1").all()


def test_a_table_of_numbers_alone_is_written_as_any_other():
    numbers = pd.DataFrame({"=nan": np.float32([0.1, np.nan, -np.inf]), "a\tb": [1e-30, 2, -123456789]})
    with_text = format_table(numbers.assign(last="x"))
    assert format_table(numbers) == with_text.replace("\tlast", "").replace("\tx", "")
