import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.glm.first_level import compute_regressor
from nilearn.image import resample_img
from nilearn.signal import clean as nilearn_clean
from scipy import sparse

from bids_decode.errors import DataError
from bids_decode.events import Event
from bids_decode.signals.activation import design_contrasts
from bids_decode.signals.cleaning import clean
from bids_decode.signals.extraction import Source, extract
from bids_decode.signals.weighting import prepare_product
from bids_decode.spaces.volume import VolumeSpace

ALL = np.ones(60, bool)


def chunked(frames):
    order = np.random.default_rng(0).permutation(frames.shape[1])
    return Source("run", order, lambda: np.array_split(frames[:, order].astype(np.float32), 4))


def test_cleaning_equals_nilearns():
    rng = np.random.default_rng(0)
    values, confounds = rng.normal(1000, 5, (60, 9)), rng.normal(size=(60, 3))
    expected = nilearn_clean(values, confounds=confounds, detrend=True, standardize="zscore_sample")
    np.testing.assert_allclose(
        clean(values.astype(np.float32), tr=2, usable=ALL, regressors=confounds), expected, atol=1e-4
    )


@given(st.integers(0, 999))
def test_constant_collinear_and_tiny_confounds_are_harmless(seed):
    rng = np.random.default_rng(seed)
    motion = rng.normal(size=(60, 6)).cumsum(axis=0) * [0.1, 0.1, 0.1, 1e-4, 1e-4, 1e-4]
    sound = np.hstack([motion, motion**2, rng.normal(1e4, 20, (60, 1))])
    needless = np.column_stack([np.zeros(60), np.full(60, 0.1), motion[:, 0] - 3 * motion[:, 1], np.arange(60)])
    values = rng.normal(1000, 5, (60, 9)).astype(np.float32)
    expected = nilearn_clean(values.astype(float), confounds=sound, detrend=True, standardize="zscore_sample")
    cleaned = clean(values, tr=2, usable=ALL, regressors=np.hstack([needless, sound, sound]))
    np.testing.assert_allclose(cleaned, expected, atol=1e-4)


def test_cleaning_a_long_run_holds_no_matrix_of_frames_by_frames():
    n_frames, rng = 2000, np.random.default_rng(0)
    values, confounds = rng.standard_normal((n_frames, 10), np.float32), rng.normal(size=(n_frames, 24))
    tracemalloc.start()
    clean(values, tr=1, usable=np.ones(n_frames, bool), regressors=confounds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_frames**2


@given(st.integers(0, 999))
def test_censored_frames_neither_count_nor_move_the_clock(seed):
    rng = np.random.default_rng(seed)
    usable, values, none = rng.random(60) < 0.8, rng.normal(size=(60, 4)), np.empty((60, 0))
    spoilt = np.where(usable[:, None], values + np.arange(60)[:, None], np.nan)
    cleaned, expected = (clean(v.astype(np.float32), tr=2, usable=usable, regressors=none) for v in (spoilt, values))
    np.testing.assert_allclose(cleaned, expected, atol=1e-3)
    assert not cleaned[~usable].any()


def test_flat_and_missing_features_become_zero_not_noise():
    values = np.column_stack([np.full(60, 1234.567), np.arange(60) * 3 + 900, np.r_[np.nan, np.arange(59) % 3]])
    assert not clean(values.astype(np.float32), tr=2, usable=ALL, regressors=np.empty((60, 0))).any()


@pytest.mark.parametrize("frames_without_number", [slice(0), slice(None), slice(50, 51)])
def test_signals_are_weighted_means_of_the_locations_that_have_numbers(frames_without_number):
    rng = np.random.default_rng(0)
    frames, weights = rng.normal(1000, 5, (60, 20)), rng.random((3, 20), np.float32)
    frames[frames_without_number, 4] = np.nan
    alive = np.isfinite(frames).all(axis=0)
    expected = frames[:, alive] @ (weights[:, alive] / weights[:, alive].sum(axis=1, keepdims=True)).T
    found = extract(chunked(frames), weights=weights, usable=ALL, stored=ALL)
    np.testing.assert_allclose(found.signals, expected, rtol=1e-5)
    assert found.n_dead == (~alive).sum()


@pytest.mark.parametrize(("value", "message"), [(5, "constant"), (np.nan, "no location")])
def test_a_run_without_signal_is_refused(value, message):
    with pytest.raises(DataError, match=message):
        extract(chunked(np.full((60, 5), value)), weights=None, usable=ALL, stored=ALL)


def test_activation_recovers_responses_that_nilearn_models():
    events = [Event(6, 14, "a"), Event(40, 14, "b"), Event(80, 14, "a")]
    responses = [
        compute_regressor(
            np.array([(e.onset, e.duration, 1) for e in events if e.label == state]).T, "spm", np.arange(60) * 2.0
        )[0]
        for state in "ab"
    ]
    frames = 1000 + np.hstack(responses) @ np.array([[3, 0, 1], [0, -2, 1]]) + np.linspace(0, 4, 60)[:, None]
    contrasts = design_contrasts(events, "ab", tr=2, start=0, shift=0, usable=ALL, regressors=np.empty((60, 0)))
    found = extract(chunked(frames), weights=None, usable=ALL, stored=ALL, contrasts=contrasts.rows)
    np.testing.assert_allclose(found.activation * frames.std(axis=0), [[3, 0, 1], [0, -2, 1]], atol=0.06)


@pytest.mark.parametrize(("n_maps", "density"), [(5, 1), (40, 0.001), (700, 0.002)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_tiled_product_is_the_plain_one(n_maps, density, form):
    rng = np.random.default_rng(n_maps)
    weights = (rng.random((n_maps, 3500)) * (rng.random((n_maps, 3500)) < density)).astype(np.float32)
    frames, order = rng.normal(size=(6, 3500)).astype(np.float32), rng.permutation(3500)
    weights[:, order[1000:2100]] = 0  # a whole tile without weight
    np.testing.assert_allclose(prepare_product(form(weights), order)(frames[:, order]), frames @ weights.T, atol=1e-4)


@pytest.mark.parametrize("shift", [0, 3, 2.5])
def test_a_scaled_image_gives_nilearns_signals_on_any_grid(tmp_path, shift):
    rng = np.random.default_rng(0)
    image = nib.Nifti1Image(rng.normal(1000, 50, (35, 20, 18, 60)), np.eye(4), dtype=np.int16)
    image.to_filename(path := tmp_path / "a.nii.gz")
    space = VolumeSpace(rng.random((30, 20, 18)) < 0.5, nib.affines.from_matvec(np.eye(3), [shift, 0, 0]))
    expected = resample_img(nib.load(path), space.affine, space.mask.shape, "linear").get_fdata()[space.mask].T
    found = extract(Source.of_files(space, [path]), weights=None, usable=ALL, stored=ALL)
    np.testing.assert_allclose(found.signals, expected, rtol=1e-5)


@pytest.mark.parametrize("n_masked", [0, 3, 20])
def test_without_rest_states_are_measured_against_their_mean(n_masked):
    events = [Event(onset, 20, "abc"[onset // 20 % 3]) for onset in range(0, 120, 20)]
    usable, none = np.arange(60) >= n_masked, np.empty((60, 0))
    contrasts = design_contrasts(events, "abcd", tr=2, start=0, shift=0, usable=usable, regressors=none)
    blocks = [np.array([(e.onset, e.duration, 1) for e in events if e.label == state]).T for state in "abc"]
    responses = np.hstack([compute_regressor(own, "spm", np.arange(60) * 2.0)[0] for own in blocks])
    expected = [4, 1, 1, 0] if contrasts.baseline == "rest" else [2, -1, -1, 0]
    np.testing.assert_allclose(contrasts.rows @ (1000 + responses @ [4, 1, 1]), expected, atol=0.2)
    assert contrasts.baseline != "rest" or n_masked == 0
    assert np.linalg.norm(contrasts.rows, axis=1).max() < 1
