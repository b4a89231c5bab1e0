"""A decoder's entry in the registry gives it its choice on the command line, and its name in the report."""

from pathlib import Path

from studies import compute, decode, read_metrics, write_tiny

from bids_decode.outputs.atomic import encode_json
from bids_decode.outputs.fingerprints import fingerprint
from bids_decode.outputs.store import read_record
from bids_decode.settings.decoders import DECODERS, DecoderSpec


def test_a_new_decoder_takes_one_file_and_one_entry(small_study, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(DECODERS, "toy", DecoderSpec(title="nearest mean", model="toy_decoder:NearestMean"))
    options = ("--decoder", "toy", "--features", "voxels", "--participant-label", "01", "02")
    out = decode(small_study, tmp_path / "out", *options)
    metrics, page = read_metrics(out, "*desc-toy"), (out / "group.html").read_text()
    assert metrics["balanced_accuracy"] > metrics["balanced_chance"] + 0.1
    assert "nearest mean" in page and "Each frame was given the state" in page
    compute(small_study, out, *options, "--hidden-size", 3, code=64)


def test_a_gru_that_was_stored_without_a_title_is_named_so(tmp_path):
    write_tiny(tmp_path / "study")
    options = ("--features", "voxels", "--cell", "gru", "--max-steps", 2, "--folds", 2, "--no-explanation")
    trained = compute(tmp_path / "study", tmp_path / "trained", *options)
    for path in trained.rglob("model.json"):
        record = read_record(path)
        record["config"].pop("title", None)
        path.write_bytes(encode_json(record | {"Checksum": fingerprint(record)}))
    applied = compute(tmp_path / "study", tmp_path / "applied", "--model", trained, "--no-explanation")
    assert read_metrics(applied)["title"] == "GRU"
