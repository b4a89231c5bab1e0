"""The kinds of features that need no fitting, and the registry of all kinds."""

from collections.abc import Sequence
from pathlib import Path

from bids_decode.errors import MissingInputError, UsageError
from bids_decode.features.base import Features, check_named_space, find_space, list_mask_runs
from bids_decode.features.networks import Networks
from bids_decode.inputs.flavours import atlas_name
from bids_decode.inputs.inspection import CheckedRun
from bids_decode.inputs.study import Study
from bids_decode.outputs import names
from bids_decode.outputs.basis import Basis
from bids_decode.spaces import atlases, boxes, library
from bids_decode.spaces.base import Space
from bids_decode.spaces.volume import VolumeSpace


class Voxels(Features):
    """Each voxel or vertex in the mask."""

    kind = "voxels"

    def build(self, sample: Study) -> bytes:
        space = self.find_space(sample)
        return self.encode(space, arrays=self.load_meshes(space))


class Atlas(Features):
    """Weighted means over regions that the user names."""

    kind = "atlas"
    shaped_by = ("mask", "mesh", "atlas")

    @property
    def label(self) -> str:
        name = Path(self.settings.features.atlas or "atlas").name.partition(".")[0]
        label = names.as_label(name.partition("atlas-")[2].partition("_")[0] or name)
        # Our own template may serve as an atlas, and must then keep its files, even where case does not count.
        return f"{label}Atlas" if label.lower() in KINDS.keys() - {self.kind} else label

    def check(self, n_people: int) -> None:
        super().check(n_people)
        atlas, format = self.settings.features.atlas, self.study.format
        if atlas and not Path(atlas).suffix and format != "volume":
            raise UsageError(f"Atlases by name are volumes. For {format} data, give --atlas a file of that format.")
        if atlas and not Path(atlas).suffix and not library.is_atlas_name(atlas):
            raise MissingInputError(f"--atlas {atlas} is no image file, and no name such as Schaefer400 or DiFuMo256.")

    def check_files(self, sample: Study) -> Space:
        space, path = super().check_files(sample), Path(str(self.settings.features.atlas))
        if path.suffix:
            atlases.read_atlas(space, path)
        return space

    def build(self, sample: Study) -> bytes:
        atlas, space = str(self.settings.features.atlas), self.find_space(sample)
        path = Path(atlas) if Path(atlas).suffix else library.find_atlas(atlas, sample.space_name)
        assert path
        check_named_space(path, sample.space_name)
        maps, regions, n_empty = atlases.read_atlas(space, path)
        return self.encode(space, names=regions, about={"n_empty": n_empty}, arrays=self.load_meshes(space), maps=maps)


class Parcels(Features):
    """The columns of another pipeline's tables."""

    kind = "parcels"
    shaped_by = ()

    @property
    def label(self) -> str:
        return atlas_name(self.study.chosen.space) or self.kind

    def check(self, n_people: int) -> None:
        if self.settings.features.atlas not in (None, self.label):
            example = self.study.runs[0].run.bold[0].name
            raise UsageError(f"{example} holds the parcels of {self.label}, which are used as they are. Drop --atlas.")

    def build(self, sample: Study) -> bytes:
        parcels = sample.runs[0].header.names
        centres = atlases.read_centres(self.store.datasets.preprocessed, self.label, parcels)
        return self.encode(
            self.find_space(sample), names=parcels, arrays={} if centres is None else {"centres": centres}
        )


class Clips(Features):
    """Whole volumes, cropped to a box and pooled."""

    kind = "clips"
    shaped_by = ("mask", "recipe", "voxel_size")
    pools_brains = False

    def check(self, n_people: int) -> None:
        if self.study.format != "volume":
            raise UsageError(
                f"--decoder {self.settings.decoding.decoder} reads volumes, and {self.study.runs[0].run.bold[0].name} "
                f"is {self.study.format} data. Choose a volume with --space, or --decoder lstm."
            )
        super().check(n_people)

    def build(self, sample: Study) -> bytes:
        groups = [list_mask_runs(sample)] if sample.is_aligned else list(sample.tasks.values())
        brains = [find_space(runs, self.settings.features.mask, sample.space_name) for runs in groups]
        recipe = self.settings.decoding.recipe
        box, pooling = boxes.frame(brains, recipe=recipe, options=self.settings.attention)
        about = {"pooling": pooling, "raw": recipe == "paper", "per_person": not sample.is_aligned}
        return self.encode(box, about=about | {"grid": brains[0].mask.shape, "affine": brains[0].affine})


def find_box(basis: Basis, runs: Sequence[CheckedRun], mask: str | None) -> Space:
    """The locations read from one participant's runs."""
    if not (isinstance(basis.space, VolumeSpace) and basis.is_per_person):
        return basis.space
    brain = boxes.reorient(find_space(runs, mask, basis.space_name))
    return boxes.centre_box(brain, basis.space.mask.shape, basis.space.voxel_sizes)


KINDS: dict[str, type[Features]] = {
    "networks": Networks,
    "atlas": Atlas,
    "voxels": Voxels,
    "parcels": Parcels,
    "clips": Clips,
}
