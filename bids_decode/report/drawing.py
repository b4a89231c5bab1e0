"""What all figures share: colours, a style, a fixed layout in inches, and their encoding as files."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.markers import TICKDOWN
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import ScaledTranslation, Transform

from bids_decode.events import REST
from bids_decode.report.wording import tick

INK, MUTED, FAINT, ACCENT, ALERT = "#1f2933", "#66707a", "#b8bcc2", "#1d4e6e", "#b4451a"
BRIGHT = "#2b7bab"
# Six of Okabe and Ito's colours. Each later one lies as far as it can from the earlier ones and from the grey of
# rest, in the worst case over full colour vision, protanopia, deuteranopia and tritanopia.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#552200", "#ddbb77"),
    *("#776633", "#882244", "#9988ff", "#88cc99", "#442255", "#994477", "#77aa44", "#773388", "#992200"),
    *("#00ddee", "#cccc55", "#660022", "#cc6666", "#004433", "#5544aa", "#7788dd"),
)
# Networks take other colours, the first ten from Paul Tol's schemes, so that they do not pass for states.
NETWORK_PALETTE = (
    *("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb"),
    *("#aa4499", "#99ddff", "#aaaa00", "#882255", "#117733"),
    *("#332288", "#cc3311", "#bbeeaa", "#997700", "#ccbbee"),
    *("#225555", "#ee3377", "#ffccaa", "#0066cc", "#663333"),
)
WIDTH = 9.0  # inches
FONT_SIZE = 9
LINE = 0.2  # inches for a row of text
DPI = {"svg": 130, "png": 300}
MOST_VECTOR_POINTS = 300  # more dots are drawn as an image, to keep a page small
GOLDEN_STEP = 0.618  # its multiples, modulo 1, are spread evenly however many there are
FIRST_WIDE_CHARACTER = 0x2E80  # where the Chinese, Japanese and Korean blocks of Unicode begin
RULER: dict[str, Any] = {"linewidth": 0.6, "markersize": 3.5, "markeredgewidth": 0.6}
Box = tuple[float, float, float, float]  # left, right, bottom and top
STYLE: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,  # labels may hold dollar signs
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "bids_decode",
    "image.composite_image": False,  # spares resampling a figure's images into one
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # spares a search for the title's place
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
}


@dataclass(frozen=True)
class Chart:
    """`sources` are the files, within the output folder, that hold the figure's numbers."""

    figure: Figure
    sources: Sequence[str]


def colour_states(states: Sequence[str]) -> dict[str, str]:
    """By place among a task's states, in their order; rest is always grey."""
    palette = cycle(PALETTE)
    return {state: FAINT if state == REST else next(palette) for state in states}


def colour_networks(names: Sequence[str]) -> dict[str, str]:
    """By place among all of a basis' features, so that one keeps its colour in every figure and table."""
    return dict(zip(names, cycle(NETWORK_PALETTE), strict=False))


@contextmanager
def styled() -> Iterator[None]:
    """Our style in place of the user's, which comes back afterwards."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # Text stays text in SVG, so the browser finds a font for other scripts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def encode(figure: Figure, format: str) -> bytes:
    file = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if format == "svg" else {"Software": None}
    figure.savefig(file, format=format, dpi=DPI[format], metadata=metadata)
    return file.getvalue()


def measure(labels: Iterable[str]) -> float:
    """The width of the widest, in inches."""
    return max(map(_measure_points, labels), default=0) / 72


@lru_cache(maxsize=1000)
def _measure_points(label: str) -> float:
    # The measuring font lacks most Asian scripts, whose characters are a full square.
    squares = sum(ord(character) >= FIRST_WIDE_CHARACTER for character in label)
    width = text_to_path.get_text_width_height_descent(label, FontProperties(size=FONT_SIZE), False)[0]
    return max(width, squares * FONT_SIZE)


def make_sheet(height: float) -> tuple[Figure, Axes]:
    """One blank panel, in inches from the top left. A panel for each picture would take five times as long."""
    figure = Figure((WIDTH, height))
    sheet = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))
    sheet.set_axis_off()
    return figure, sheet


def add_picture(axes: Axes, pixels: np.ndarray, box: Box) -> None:
    """(height, width, 3) colours from 0 to 1, the top row first. An SVG holds the pixels as they are."""
    axes.imshow(np.rint(255 * pixels).astype(np.uint8), extent=box, aspect="auto", interpolation="none")


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """At a place given in inches from the top left."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def make_grid(
    n_panels: int = 1,
    *,
    height: float,
    n_columns: int = 1,
    left: float = 0.75,
    right: float = 0.25,
    top: float = 0.3,
    bottom: float = 0.55,
    gap: tuple[float, float] = (0.75, 0.8),
    widest: float = WIDTH,
) -> tuple[Figure, list[Axes]]:
    """Panels of equal size. Margins are set by hand, as a layout engine would double the time to draw."""
    n_rows = -(-n_panels // n_columns)
    width = min(widest, (WIDTH - left - right - gap[0] * (n_columns - 1)) / n_columns)
    figure = Figure((WIDTH, top + n_rows * (height + gap[1]) - gap[1] + bottom))
    places = (divmod(index, n_columns) for index in range(n_panels))
    corners = ((left + column * (width + gap[0]), top + row * (height + gap[1])) for row, column in places)
    return figure, [add_axes(figure, *corner, width, height) for corner in corners]


def make_rows(labels: Sequence[str], row_height: float, **margins: Any) -> tuple[Figure, Axes]:
    """One panel, with a named row for each label."""
    figure, (axes,) = make_grid(height=row_height * len(labels), left=measure(labels) + 0.25, **margins)
    name_rows(axes, labels)
    return figure, axes


def scatter_row(axes: Axes, row: int, values: np.ndarray, colour: str, pages: Sequence[str] = ()) -> None:
    """Dots spread about a row, in a fixed pattern. Each links to its entry in `pages`."""
    offsets = (np.arange(len(values)) * GOLDEN_STEP + 0.5) % 1 - 0.5
    many = len(values) > MOST_VECTOR_POINTS
    size, alpha = (5, 0.3) if many else (14, 0.55)
    dots = axes.scatter(values, row + 0.55 * offsets, size, color=colour, alpha=alpha, linewidths=0, rasterized=many)
    dots.set_urls(pages)


def take_links(figure: Figure) -> list[tuple[str, float, float]]:
    """Each dot's page and its place, in shares of the figure from the left and the top.

    Links do not work within an image, so they leave the figure, and the page lays them over it.
    """
    links = []
    for axes in figure.axes:
        for dots in [own for own in axes.collections if any(own.get_urls())]:
            axes.autoscale_view()
            places = (axes.transData - figure.transFigure).transform(np.ma.filled(dots.get_offsets(), np.nan))
            links += [(str(page), x, 1 - y) for page, (x, y) in zip(dots.get_urls(), places, strict=True) if x + y > 0]
            dots.set_urls([None])
    return links


def _shift(axes: Axes, transform: Transform, right: float, up: float) -> Transform:
    """By points, whatever the resolution at which the figure is saved."""
    return transform + ScaledTranslation(right / 72, up / 72, axes.figure.dpi_scale_trans)


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Rows 0, 1, ... from the top. Plain texts take a quarter of the time of ticks."""
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_yticks([])
    axes.yaxis.labelpad = 72 * measure(labels) + FONT_SIZE
    axes.spines["left"].set_visible(False)
    beside = _shift(axes, axes.get_yaxis_transform(), -5, 0)
    for row, label in enumerate(labels):
        axes.text(0, row, label, transform=beside, ha="right", va="center_baseline")


def add_ruler(axes: Axes, label: str, *, n_steps: int = 8) -> None:
    """Turn the panel's frame off and number its x axis, in a fraction of the time that an axis takes."""
    (low, high), under = axes.get_xlim(), axes.get_xaxis_transform()
    values = np.array(MaxNLocator(n_steps, steps=[1, 2, 5, 10]).tick_values(low, high))
    values = values[np.isclose(values, values.clip(low, high), atol=0)]
    axes.set_axis_off()
    style: dict[str, Any] = {"color": MUTED, "transform": under, "clip_on": False, "scalex": False, "scaley": False}
    marked = list(range(1, len(values) + 1))
    axes.plot([low, *values, high], np.zeros(len(values) + 2), marker=TICKDOWN, markevery=marked, **RULER, **style)
    lines = [_shift(axes, under, 0, -points) for points in (14, 28)]
    for value in values:
        axes.text(value, 0, tick(value), transform=lines[0], ha="center")
    axes.text((low + high) / 2, 0, label, transform=lines[1], ha="center")


def name_columns(axes: Axes, labels: Sequence[str]) -> None:
    fits = (measure(labels) + 0.08) * len(labels) < axes.get_position().width * WIDTH
    axes.set_xticks(range(len(labels)), labels, rotation=0 if fits else 90)
    axes.tick_params(axis="x", length=0)


def scale_accuracy(axes: Axes, direction: str, label: str = "Accuracy") -> None:
    axes.set(**{f"{direction}lim": (-0.015, 1.02), f"{direction}label": label})
    getattr(axes, f"{direction}axis").set_major_formatter(PercentFormatter(1, decimals=0))


def scale_score(axes: Axes, direction: str, score: str) -> None:
    """For the column `score` of a table, which holds correlations or accuracies."""
    if score != "r":
        scale_accuracy(axes, direction, score.replace("_", " ").capitalize())
        return
    axes.set(**{f"{direction}label": "Correlation (r)"})
    (axes.axvline if direction == "x" else axes.axhline)(0, color=MUTED, linewidth=0.6)


def count_legend_columns(labels: Sequence[str]) -> int:
    return max(1, int((WIDTH - 0.8) / (measure(labels) + 0.55)))


def measure_legend(labels: Sequence[str]) -> float:
    """The height of `add_legend`'s key, in inches."""
    return LINE * -(-len(labels) // count_legend_columns(labels)) + 0.15


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """A key along the bottom of the figure."""
    # Older releases of matplotlib drop labels that start with an underscore.
    stand_ins, n_columns = ["x"] * len(labels), count_legend_columns(labels)
    legend = figure.legend(handles, stand_ins, loc="lower center", ncols=n_columns, handlelength=1.4)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def add_swatches(figure: Figure, colours: Iterable[str], labels: Sequence[str]) -> None:
    add_legend(figure, [Patch(color=colour) for colour in colours], labels)


def add_colour_bar(figure: Figure, colours: ScalarMappable, label: str) -> None:
    """In the bottom 0.65 inches of the figure."""
    axes = add_axes(figure, WIDTH / 2 - 1.5, figure.get_figheight() - 0.55, 3, 0.09)
    add_picture(axes, colours.cmap(np.linspace(0, 1, 256))[None, :, :3], (*colours.get_clim(), 0, 1))
    add_ruler(axes, label, n_steps=5)
