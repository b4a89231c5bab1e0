"""Several maps in one figure, on whatever kind of brain the study has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bids_decode.outputs.basis import load_basis
from bids_decode.report import drawing
from bids_decode.report.drawing import NETWORK_PALETTE, WIDTH, Chart
from bids_decode.report.surfaces import SurfaceBrain, find_meshes
from bids_decode.report.volumes import GlassBrain, MarkerBrain, VolumeBrain
from bids_decode.report.wording import shorten_all
from bids_decode.spaces.surface import SurfaceSpace
from bids_decode.spaces.volume import VolumeSpace

Brain = VolumeBrain | GlassBrain | MarkerBrain | SurfaceBrain
FAINTEST = 0.15  # share of the colour scale under which nothing is drawn
FAINTEST_TERRITORY = 0.3  # of a map's peak
RAMPS = {True: "RdBu_r", False: "YlOrRd"}  # for signed values, and for others
TITLE, MARGIN = 0.28, 0.15  # inches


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


@lru_cache(maxsize=2)
def find_brain(path: Path, template_hash: str) -> Brain | None:
    """That of a basis file, kept for the next result or page; None where there is nothing to draw on."""
    basis = load_basis(path)
    if isinstance(basis.space, VolumeSpace):
        return VolumeBrain(basis.space, is_mni=basis.space_name.startswith("MNI152"))
    if isinstance(basis.space, SurfaceSpace):
        return SurfaceBrain(basis.space, meshes) if (meshes := find_meshes(basis)) else None
    centres = basis.array("centres")
    return None if centres is None else MarkerBrain(centres)


def name_brain(brain: Brain | None) -> str | None:
    """What the templates know it by."""
    return type(brain).__name__ if brain else None


def see_through(brain: Brain) -> Brain:
    return GlassBrain(brain) if isinstance(brain, VolumeBrain) and brain.is_mni else brain


def _arrange(
    brain: Brain, maps: dict[str, np.ndarray], colours: ScalarMappable, focus: np.ndarray, n_columns: int, bottom: float
) -> Figure:
    """A panel for each of the `maps`, under its title. Volumes are cut where `focus` is strongest."""
    height = min(((WIDTH - MARGIN) / n_columns - MARGIN) / brain.aspect, 2.4)
    width, step = height * brain.aspect, height + TITLE + 0.1
    figure = Figure((WIDTH, -(-len(maps) // n_columns) * step + bottom))
    indent = (WIDTH - n_columns * (width + MARGIN) + MARGIN) / 2
    for index, (title, values) in enumerate(maps.items()):
        left, top = indent + index % n_columns * (width + MARGIN), index // n_columns * step + TITLE
        brain.draw(drawing.add_axes(figure, left, top, width, height), values, colours, focus=focus)
        figure.text(left / WIDTH, 1 - (top - 0.06) / figure.get_figheight(), title, size=9.5)
    for axes in figure.axes:
        # A glass brain's outline alone is larger as paths than the whole picture is as pixels.
        axes.set_rasterized(isinstance(brain, GlassBrain | MarkerBrain))
    return figure


def draw_maps(brain: Brain, maps: Maps) -> Chart:
    values, limit, unit, titles = (
        maps.values,
        maps.limits[0],
        maps.unit,
        shorten_all(maps.labels, 24 if maps.own_scales else 40),
    )
    if maps.own_scales:
        titles = [f"{title} (peak {np.abs(own).max():.3g})" for title, own in zip(titles, values, strict=True)]
        values, limit, unit = values / maps.limits[:, None], 1, f"{unit}, as a share of each map's peak"
    colours = ScalarMappable(Normalize(-limit * maps.is_signed, limit), RAMPS[maps.is_signed])
    shown = np.where(np.abs(values) >= maps.faintest * limit, values, 0)
    n_columns, focus = min(len(values), 2 if brain.aspect > 2.8 else 3), np.square(shown).max(axis=0)
    figure = _arrange(brain, dict(zip(titles, shown, strict=True)), colours, focus, n_columns, bottom=0.7)
    beyond = ("max", "both")[maps.is_signed] if np.abs(values).max() > limit else "neither"
    drawing.add_colour_bar(figure, colours, unit, extend=beyond)
    return Chart(figure, maps.files)


def draw_territories(brain: Brain, sets: dict[str, np.ndarray], *, names: Sequence[str] = ()) -> Figure:
    """For each set of (n_maps, n_locations) weights, every location in the colour of its strongest map."""
    winners = {key: (own.argmax(axis=0) + 1) * (own.max(axis=0) > FAINTEST_TERRITORY) for key, own in sets.items()}
    n_maps, labels = len(next(iter(sets.values()))), shorten_all(names, 34)
    palette = list(islice(cycle(NETWORK_PALETTE), n_maps))
    colours = ScalarMappable(Normalize(0.5, n_maps + 0.5), ListedColormap(palette))
    bottom = 0.1 + (drawing.measure_legend(labels) if labels else 0)
    n_columns = 1 if brain.aspect > 2.8 or len(sets) == 1 else 2
    focus = (next(iter(winners.values())) > 0).astype(float)
    figure = _arrange(brain, winners, colours, focus, n_columns, bottom)
    if labels:
        drawing.add_legend(figure, [Patch(color=colour) for colour in palette], labels)
    return figure
