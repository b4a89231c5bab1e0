import pytest
from studies import write

from bids_decode.errors import DataError
from bids_decode.inputs.datasets import Datasets
from bids_decode.inputs.participants import read_all_traits, read_column, read_groups


def group(root, *families):
    rows = "".join(f"sub-{person}\t{family}\n" for person, family in enumerate(families))
    write(root / "participants.tsv", "participant_id\tfamily\n" + rows)
    return list(read_groups(Datasets(root, None), "family", ["0", "1"]).values())


@pytest.mark.parametrize("pair", [("7", "7.0"), ("01", "1"), ("F-2", "F_2"), ("F02", "f 2"), ("1e3", "1000")])
def test_spellings_of_one_group_are_one_group(tmp_path, pair):
    first, second, *others = group(tmp_path, *pair, "1-12", "11-2", "F20", "70", "n/a")
    assert first == second
    assert len({first, *others}) == 6 and others[-1] is None


def test_a_row_for_each_session_is_ambiguous_only_in_columns_that_change(tmp_path):
    rows = ["1 a 20 100 f0", "1 b 21 n/a F0", "2 a 30 90 f1", "2 b 31 90 f1"]
    write(tmp_path / "participants.tsv", "\n".join(["participant_id session_id age iq family", *rows]))
    datasets = Datasets(tmp_path, None)
    assert read_groups(datasets, "family", ["1", "2"]) == {"1": "f0", "2": "f1"}
    assert read_all_traits(datasets) == {"iq": {"1": 100, "2": 90}}
    with pytest.raises(DataError, match=r"line 3: sub-1 has age 21\.0 here and 20\.0"):
        read_column(datasets, "age", ["1", "2"])
