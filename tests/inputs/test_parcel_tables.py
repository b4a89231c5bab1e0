"""Gaps, clocks and numbered columns in simulated tables of parcel signals."""

import csv
import io

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import EVENTS, QUICK, compute, dry_run, make_axis, noise, read_tsv, write, write_image, write_tiny

from bids_decode.errors import DataError
from bids_decode.spaces.formats import read_header, space_of

CLEAN = pd.DataFrame(noise(0, (40, 4)).astype(float), columns=list("abcd"))


def as_text(table, **options):
    return table.to_csv(**{"sep": "\t", "index": False, "na_rep": "n/a"} | options)


def write_study(root, text):
    derived = write_tiny(root, people=())
    write(root / "task-x_events.tsv", EVENTS)
    write(root / "task-x_bold.json", {"RepetitionTime": 2})
    write(derived / "sub-1/func/sub-1_task-x_seg-A_timeseries.tsv", text)
    write(derived / "sub-2/func/sub-2_task-x_seg-A_timeseries.tsv", as_text(CLEAN[::-1]))
    return root


def with_gap(value, rows, columns):
    table = CLEAN.copy()
    table.loc[rows, columns] = value
    return table


@pytest.mark.parametrize(
    "text",
    [
        as_text(with_gap(np.nan, 7, "b")),
        as_text(with_gap(np.inf, 7, "b")),
        as_text(with_gap(np.nan, 7, list("abcd")), index=True),
        as_text(CLEAN.drop(7), index=True),
    ],
    ids=["cell", "infinity", "row beside an index", "row that the index skips"],
)
def test_a_gap_costs_one_frame_and_no_parcel(tmp_path, text):
    out = compute(write_study(tmp_path / "study", text), tmp_path / "out", *QUICK)
    signals = read_tsv(out / "sub-1/func/sub-1_task-x_seg-A_timeseries.tsv")
    assert np.flatnonzero(signals["a"].isna()).tolist() == [7]
    assert (signals.corrwith(CLEAN) > 0.9).all()


def test_a_parcel_that_is_mostly_missing_costs_no_frame(tmp_path):
    table = with_gap(np.nan, slice(10, None), "b").assign(c=np.nan)
    table.loc[3, "a"] = np.nan
    assert read_header([write(tmp_path / "a.tsv", as_text(table))]).blank == (3,)


def test_a_gap_in_a_ptseries_costs_one_frame(tmp_path):
    axis = make_axis(30)
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([(name, axis[i : i + 1]) for i, name in enumerate("abcd")])
    image = nib.Cifti2Image(with_gap(np.nan, 7, "b").to_numpy("f4"), (nib.cifti2.SeriesAxis(0, 2, 40), parcels))
    assert read_header([write(tmp_path / "a.ptseries.nii", image.to_bytes())]).blank == (7,)


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_table_cut_off_in_a_row_is_refused(tmp_path, capsys, end):
    study = write_study(tmp_path, as_text(CLEAN).rsplit("\t", 2)[0] + end)
    assert "line 41: the row ends before the last column" in dry_run(capsys, study, code=65)[1]


def test_events_cut_off_in_a_row_are_refused(tmp_path, capsys):
    write_tiny(tmp_path, events=EVENTS[:-4])
    assert "cut off" in dry_run(capsys, tmp_path, code=65)[1]


LAYOUTS = {
    **{name: as_text(CLEAN.assign(**{name: np.arange(40) * 0.72})) for name in ("Time (s)", "t", "scan", "Zeit")},
    **{
        f"R with {separator!r}": as_text(
            CLEAN.set_axis(map(str, range(1, 41))), sep=separator, index=True, index_label=False, quoting=quoting
        )
        for separator, quoting in {" ": csv.QUOTE_NONNUMERIC, "\t": csv.QUOTE_MINIMAL}.items()
    },
    "words": as_text(CLEAN.assign(subject="sub-01")),
    "hashes": as_text(CLEAN.add_suffix("_hash-0a1b+2c3d")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts_read_as_the_clean_table(tmp_path, layout):
    paths = [write(tmp_path / "a.tsv", LAYOUTS[layout])]
    assert read_header(paths).names == tuple("abcd")
    np.testing.assert_array_equal(space_of(paths).read(paths), CLEAN)


@settings(max_examples=20)
@given(st.sets(st.integers(1, 38), max_size=10), st.sampled_from([0.72, 1, 2.5]))
def test_a_clock_shows_which_frames_have_no_row(tmp_path_factory, gone, tr):
    text = as_text(CLEAN.assign(time=(np.arange(40) * tr).round(2)).drop(list(gone)))
    assert read_header([write(tmp_path_factory.getbasetemp() / "t.tsv", text)]).skipped == tuple(sorted(gone))


@pytest.mark.parametrize("atlas", ["Schaefer5Parcels", "own"])
@pytest.mark.parametrize("how", ["atlas", "mask"])
def test_numbered_columns_are_aligned_by_each_persons_atlas(tmp_path, atlas, how):
    truth, paths = noise(0, (40, 5)), {}
    for person, lost in {"sub-1": 1, "sub-2": 4}.items():
        labels, kept = np.arange(1, 6, dtype="i2").reshape(5, 1, 1), np.arange(5) != lost
        stem, inside = tmp_path / "atlases" / person / "func" / person, kept.reshape(5, 1, 1).astype("i2")
        write_image(stem.with_name(f"{person}_seg-{atlas}_dseg.nii.gz"), labels * inside if how == "atlas" else labels)
        write_image(stem.with_name(f"{person}_space-X_label-GM_mask.nii.gz"), inside)
        path = tmp_path / person / f"func/{person}_task-x_seg-{atlas}_desc-denoiseSimple_timeseries.tsv"
        paths[lost] = write(path, as_text(pd.DataFrame(truth[:, kept])))
    space = space_of([paths[1]])
    for lost, path in paths.items():
        np.testing.assert_array_equal(space.read([path]), np.where(np.arange(5) == lost, np.nan, truth))


def test_numbered_columns_that_cannot_be_aligned_are_refused(tmp_path):
    path = tmp_path / "sub-1/func/sub-1_task-x_seg-Schaefer5Parcels_desc-denoiseSimple_timeseries.tsv"
    assert len(read_header([write(path, as_text(pd.DataFrame(noise(0, (40, 5)))))]).names) == 5
    with pytest.raises(DataError, match="without saying which parcels"):
        read_header([write(path, as_text(pd.DataFrame(noise(0, (40, 4)))))])


def test_a_cifti_file_may_have_another_extension_first(tmp_path):
    axis, values = make_axis(30), noise(0, (12, 67))
    content = nib.Cifti2Image(values, (nib.cifti2.SeriesAxis(0, 0.72, 12), axis)).to_bytes()
    image = nib.Nifti2Image.from_stream(io.BytesIO(content))
    image.header.extensions.insert(0, nib.nifti1.Nifti1Extension("comment", b"history"))
    paths = [write(tmp_path / "a.dtseries.nii", image.to_bytes())]
    assert read_header(paths).tr == 0.72
    np.testing.assert_array_equal(space_of(paths).read(paths), values)
