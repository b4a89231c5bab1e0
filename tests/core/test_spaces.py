import gzip
import sys
from types import SimpleNamespace
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
from nilearn.image import resample_img
from studies import make_axis, make_sphere, noise, write, write_dtseries, write_gifti_pair, write_image

from bids_decode.errors import DataError, MissingInputError
from bids_decode.spaces import boxes, library
from bids_decode.spaces.formats import read_header, space_of
from bids_decode.spaces.masks import Source, choose_space
from bids_decode.spaces.volume import VolumeSpace


@pytest.fixture(params=["volume", "cifti", "gifti", "table", "ptseries"])
def stored(request, tmp_path):
    """A file of each format, and the (n_frames, n_locations) values in it."""
    values = noise(0, (7, 120))
    if request.param == "volume":
        return [write_image(tmp_path / "a.nii.gz", values.T.reshape(4, 5, 6, 7))], values
    if request.param == "cifti":
        return [write_dtseries(tmp_path / "a.dtseries.nii", values[:, :107], make_axis(50))], values[:, :107]
    if request.param == "gifti":
        return write_gifti_pair(tmp_path / "a", "bold.func.gii", values), values
    if request.param == "ptseries":
        parcels = nib.cifti2.ParcelsAxis.from_brain_models([(f"p{i}", make_axis(50)[i : i + 1]) for i in range(9)])
        return [write_dtseries(tmp_path / "a.ptseries.nii", values[:, :9], parcels)], values[:, :9]
    lines = [range(120), *values.tolist()]
    return [write(tmp_path / "a.tsv", "".join("\t".join(map(str, line)) + "\n" for line in lines))], values


def test_every_format_reads_restores_and_writes_back(stored, tmp_path):
    paths, values = stored
    space = space_of(paths)
    assert read_header(paths).n_frames == 7
    np.testing.assert_array_equal(type(space).restore(*space.describe()).read(paths), values)
    keep = np.arange(space.n_locations) % 3 > 0
    part, written = space.restrict(keep), []
    for file in part.encode(values[:2, keep], ["one", "two"]):
        written.append(tmp_path / f"maps{len(written)}{file.extension}")
        with written[-1].open("wb") as opened:
            file.write(opened)
    np.testing.assert_allclose(part.read(written), values[:2, keep], rtol=1e-4)
    if space.format != "parcels":
        assert nib.load(written[0]) is not None
        np.testing.assert_array_equal(part.read(paths), values[:, keep])


def test_every_image_format_refuses_a_cut_file(stored):
    paths, _ = stored
    space = space_of(paths)
    if paths[0].suffix != ".tsv":
        paths[0].write_bytes(paths[0].read_bytes()[:-200])
        with pytest.raises(DataError, match=f"{paths[0].name} is damaged"):
            space.read(paths)


@pytest.mark.parametrize(("dtype", "name"), [(">i2", "a.nii"), ("<u1", "a.nii.gz"), ("<f8", "a.nii.gz")])
def test_scaled_and_swapped_volumes_read_as_nibabel_reads_them(tmp_path, dtype, name):
    header = nib.Nifti1Header(endianness=dtype[0])
    header.set_data_dtype(dtype)
    nib.save(nib.Nifti1Image(noise(0), np.eye(4), header), tmp_path / name)
    expected = nib.load(tmp_path / name).get_fdata().reshape(-1, 40).T
    np.testing.assert_allclose(space_of([tmp_path / name]).read([tmp_path / name]), expected, rtol=1e-6)


def test_no_flipped_bit_passes(tmp_path):
    path = write_image(tmp_path / "a.nii.gz", noise(0))
    space, content = space_of([path]), path.read_bytes()
    for position in np.random.default_rng(0).integers(400, len(content) - 10, 30):
        path.write_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
        with pytest.raises(DataError, match="damaged"):
            space.read([path])


def test_content_is_known_whatever_the_compression(tmp_path):
    path = write_image(tmp_path / "a.nii.gz", noise(0))
    plain = gzip.decompress(path.read_bytes())
    in_parts = write(tmp_path / "b.nii.gz", gzip.compress(plain[:999], 1) + gzip.compress(plain[999:]))
    other = write_image(tmp_path / "c.nii.gz", noise(1))
    assert read_header([path]).checksum == read_header([in_parts]).checksum != read_header([other]).checksum


def test_a_huge_declared_size_is_refused_from_the_header(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000, 100))
    with pytest.raises(DataError, match="The limits are"):
        read_header([write(tmp_path / "a.nii.gz", gzip.compress(header.binaryblock + bytes(99)))])


def test_flipped_and_shifted_grids_are_resampled(tmp_path):
    image = nib.load(write_image(tmp_path / "a.nii.gz", noise(0, (9, 9, 9, 3))))
    space = space_of([tmp_path / "a.nii.gz"])
    nib.save(image.as_reoriented([[1, -1], [0, 1], [2, -1]]), tmp_path / "flipped.nii.gz")
    np.testing.assert_array_equal(space.read([tmp_path / "flipped.nii.gz"]), space.read([tmp_path / "a.nii.gz"]))
    finer = VolumeSpace(np.ones((8, 8, 8), bool), nib.affines.from_matvec(2 * np.eye(3), [1, 2.5, 4]))
    expected = resample_img(image, finer.affine, (8, 8, 8), "linear").get_fdata().reshape(-1, 3).T
    np.testing.assert_allclose(finer.read([tmp_path / "a.nii.gz"]), expected, rtol=1e-5)
    with pytest.raises(DataError, match="covers only"):
        VolumeSpace(finer.mask, finer.affine * [1, 1, 1, 50] / [[1], [1], [1], [50]]).read([tmp_path / "a.nii.gz"])


def test_neighbours_never_cross_structures(tmp_path):
    axis, faces = make_axis(50), make_sphere(50)[1]
    space = space_of([write_dtseries(tmp_path / "a.dtseries.nii", noise(0, (3, len(axis))), axis)])
    first, second = space.neighbours({"L": faces, "R": faces}).nonzero()
    assert (axis.name[first] == axis.name[second]).all()
    edges = {(a, b) for face in faces.tolist() for a in face for b in face if a != b and min(a, b) >= 10}
    left = first < 40
    assert set(zip(axis.vertex[first[left]], axis.vertex[second[left]], strict=True)) == edges
    assert (first == 80 + 13).sum() == 26


def test_the_mask_of_an_image_with_a_background(tmp_path):
    brain = np.zeros((12, 12, 12), bool)
    brain[2:10, 2:10, 2:10] = True
    data = noise(0, (12, 12, 12, 8)) - 950 * ~brain[..., None]
    for name, values in {
        "plain": data,
        "stripped": data * brain[..., None],
        "demeaned": (data - 1000) * brain[..., None],
    }.items():
        path = write_image(tmp_path / f"{name}.nii.gz", values.astype(np.float32))
        np.testing.assert_array_equal(choose_space([Source([path])], mask=None, space_name="x").mask, brain)


def test_pooled_blocks_lie_where_their_voxels_do():
    mask = np.pad(np.ones((6, 4, 2), bool), [(1, 3), (2, 0), (1, 1)])
    space = VolumeSpace(mask, nib.affines.from_matvec(np.diag([-2.0, 2, 3]), [9, 1, -4]))
    box = boxes.centre_box(boxes.reorient(space), (6, 4, 2), space.voxel_sizes)
    coarse, weights = boxes.pool(box, (3, 2, 1))
    assert box.mask.all()
    assert sorted(map(tuple, box.locate(np.eye(4)).T)) == sorted(map(tuple, space.locate(np.eye(4)).T))
    np.testing.assert_allclose(weights @ box.locate(np.eye(4)).T, coarse.locate(np.eye(4)).T, atol=1e-5)


def test_templates_come_from_the_cache_and_placeholders_count_as_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    name = "tpl-X/tpl-X_res-02_atlas-Schaefer2018_desc-{}Parcels7Networks_dseg.nii.gz"
    filled = write_image(tmp_path / name.format(100), np.ones((2, 2, 2), np.int16))
    write(tmp_path / name.format(200), b"")
    assert library.find_atlas("Schaefer100", "X") == filled

    offline = SimpleNamespace(TemplateFlowClient=mock.Mock(side_effect=OSError))
    monkeypatch.setitem(sys.modules, "templateflow", offline)
    with pytest.raises(MissingInputError, match=r"200Parcels.*TEMPLATEFLOW_HOME"):
        library.find_atlas("Schaefer200", "X")


def test_real_cifti_and_gifti(real_data):
    path = next((real_data / "formats").glob("*.dtseries.nii"))
    np.testing.assert_array_equal(space_of([path]).read([path]), nib.load(path).get_fdata())
    pair = [real_data / "formats/nibabel_task.func.gii"] * 2
    np.testing.assert_array_equal(space_of(pair).read(pair)[:, :642], nib.load(pair[0]).agg_data().T)
