"""Several maps in one figure, on whatever kind of brain the study has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from bids_decode.outputs.basis import Basis, load_basis
from bids_decode.report import drawing
from bids_decode.report.drawing import WIDTH, Chart
from bids_decode.report.surfaces import SurfaceBrain, find_meshes
from bids_decode.report.volumes import GlassBrain, MarkerBrain, VolumeBrain, load_mean_image
from bids_decode.report.wording import shorten_all, tick
from bids_decode.spaces.surface import SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace

Brain = VolumeBrain | GlassBrain | MarkerBrain | SurfaceBrain
FAINTEST = 0.15  # share of the colour scale under which nothing is drawn
FAINTEST_TERRITORY = 0.3  # of a map's peak
RAMPS = {True: "RdBu_r", False: "YlOrRd"}  # for signed values, and for others
TITLE, MARGIN, FOOT = 0.28, 0.15, 0.15  # inches over, beside and under a map


@dataclass(frozen=True)
class Maps:
    """(n_maps, n_locations) `values` and the files that hold them.

    own_scales : each map is shown up to its own peak, as one scale would leave the weaker maps empty
    faintest : the share of the colour scale under which nothing is drawn
    is_contrast : both signs have a meaning, even if only one occurs
    """

    title: str
    unit: str
    labels: Sequence[str]
    values: np.ndarray
    files: Sequence[str]
    own_scales: bool = False
    faintest: float = FAINTEST
    is_contrast: bool = False

    @property
    def is_signed(self) -> bool:
        return self.is_contrast or bool((self.values < 0).any())

    @property
    def limits(self) -> np.ndarray:
        """(n_maps,) ends of the colour scales. A few extreme locations do not stretch a shared one."""
        sizes = np.abs(self.values)
        if self.own_scales or not sizes.any():
            return np.where(sizes.any(axis=1), sizes.max(axis=1), 1)
        return np.full(len(sizes), np.quantile(sizes[sizes > 0], 0.999, method="higher"))


def find_brain(basis: Basis, mean_images: dict[str, Path]) -> Brain | None:
    """None where there is nothing to draw on. People who share a basis are aligned, so the first one's image serves."""
    return _load_brain(basis.path, basis.hash, next(iter(mean_images.values()), None))


@lru_cache(maxsize=2)
def _load_brain(path: Path, template_hash: str, mean_image: Path | None) -> Brain | None:
    basis = load_basis(path)
    if isinstance(basis.space, VolumeSpace):
        anatomy = load_mean_image(mean_image) if mean_image else None
        return VolumeBrain(basis.space, is_mni=basis.space_name.startswith("MNI152"), mean_image=anatomy)
    if isinstance(basis.space, SurfaceSpace):
        return SurfaceBrain(basis.space, meshes) if (meshes := find_meshes(basis)) else None
    centres = basis.array("centres")
    return None if centres is None else MarkerBrain(centres)


def name_brain(brain: Brain | None) -> str | None:
    """What the templates know it by."""
    return type(brain).__name__ if brain else None


def see_through(brain: Brain) -> Brain:
    return GlassBrain(brain.grid) if isinstance(brain, VolumeBrain) and brain.is_mni else brain


def _arrange(
    brain: Brain, maps: dict[str, np.ndarray], colours: ScalarMappable, focus: np.ndarray, n_columns: int, bottom: float
) -> Figure:
    """A panel for each of the `maps`, under its title. Volumes are cut where `focus` is strongest."""
    height = min(((WIDTH - MARGIN) / n_columns - MARGIN) / brain.aspect, 2.4)
    width, step = height * brain.aspect, TITLE + height + FOOT
    figure, sheet = drawing.make_sheet(-(-len(maps) // n_columns) * step + bottom)
    indent = (WIDTH - n_columns * (width + MARGIN) + MARGIN) / 2
    for index, (title, values) in enumerate(maps.items()):
        left, top = indent + index % n_columns * (width + MARGIN), index // n_columns * step + TITLE
        brain.draw(sheet, (left, left + width, top + height, top), values, colours, focus=focus)
        sheet.text(left, top - 0.06, title, size=9.5)
    return figure


def _format_peak(values: np.ndarray) -> str:
    """The value farthest from zero, with its sign."""
    return tick(float(f"{values[np.abs(values).argmax()]:.3g}"))


def draw_maps(brain: Brain, maps: Maps) -> Chart:
    values, limit, unit = maps.values, maps.limits[0], maps.unit
    n_columns = min(len(values), 2 if brain.aspect > 3 else 3)
    titles = shorten_all(maps.labels, 24 if maps.own_scales else 40)
    if maps.own_scales:
        titles = [f"{title} (peak {_format_peak(own)})" for title, own in zip(titles, values, strict=True)]
        values, limit, unit = values / maps.limits[:, None], 1, f"{unit}, as a share of each map's peak"
    elif np.abs(values).max() > 1.05 * limit:
        unit += f"; the peak, {_format_peak(values.ravel())}, lies beyond the scale"
    colours = ScalarMappable(Normalize(-limit * maps.is_signed, limit), RAMPS[maps.is_signed])
    shown = np.where(np.abs(values) >= maps.faintest * limit, values, 0)
    focus = np.square(shown).max(axis=0)
    figure = _arrange(brain, dict(zip(titles, shown, strict=True)), colours, focus, n_columns, bottom=0.7)
    drawing.add_colour_bar(figure, colours, unit)
    return Chart(figure, maps.files)


def draw_territories(brain: Brain, sets: dict[str, np.ndarray], palette: dict[str, str], *, has_key: bool) -> Figure:
    """For each set of (n_maps, n_locations) weights, every location in the `palette`'s colour of its strongest map."""
    winners = {key: (own.argmax(axis=0) + 1) * (own.max(axis=0) > FAINTEST_TERRITORY) for key, own in sets.items()}
    colours = ScalarMappable(Normalize(0.5, len(palette) + 0.5), ListedColormap(list(palette.values())))
    labels = shorten_all(palette, 34) if has_key else []
    bottom = drawing.measure_legend(labels) if has_key else 0
    n_columns = 1 if brain.aspect > 3 or len(sets) == 1 else 2
    focus = (next(iter(winners.values())) > 0).astype(float)
    figure = _arrange(brain, winners, colours, focus, n_columns, bottom)
    if has_key:
        drawing.add_swatches(figure, palette.values(), labels)
    return figure
