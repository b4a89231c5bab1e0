"""Split halves of one real resting-state run, beside pNet: `pip install --no-deps fmripnet brainspace h5py`.

Personal fits start from the Schaefer atlas, which owes nothing to this person. A fit that never left the
atlas would agree with itself perfectly, so the table also shows how well the changes agree, and how well
each half's maps suit the other half's data.
"""

from pathlib import Path

import numpy as np

from benchmarks import pnet_peer
from benchmarks.harness import make_parser, print_table, timed
from benchmarks.networks_data import agree, load_real_rest, load_schaefer, standardise
from bids_decode.networks.graph import normalise
from bids_decode.networks.maps import FLOOR, Networks, scale_to_peak
from bids_decode.networks.personal import fit_person
from bids_decode.networks.quality import match
from bids_decode.networks.template import fit_template
from bids_decode.settings.networks import NetworkOptions

HEADER = ["Maps", "Halves agree", "Held-out variance", "Held-out homogeneity", "CPU s a half"]


def judge(maps: list[np.ndarray], halves: list[np.ndarray]) -> list[float]:
    explained, homogeneity = [], []
    for weights, other in zip(maps, halves[::-1], strict=True):
        explained.append(np.sum((other @ np.linalg.qr(weights.T)[0]) ** 2) / np.sum(other**2))
        correlations = standardise(other @ weights.T).T @ other / len(other)
        homogeneity.append(np.mean(np.sum(correlations * weights, axis=1) / weights.sum(axis=1)))
    return [agree(*maps), float(np.mean(explained)), float(np.mean(homogeneity))]


def compare_people(halves, atlas, adjacency, n_iterations, cache) -> None:
    def describe(name: str, maps: list[np.ndarray], seconds: float) -> list:
        changes = agree(maps[0] - atlas, maps[1] - atlas)
        return [name, *judge(maps, halves), f"{seconds:.1f}", agree(maps[0], atlas), changes]

    settings = {"precision": "single", "n_iterations": n_iterations}
    peer = [cache.cache(pnet_peer.fit_person)(half.copy(), atlas, adjacency, **settings) for half in halves]
    rows = [
        describe("the atlas itself", [atlas, atlas], 0),
        describe("pNet, float32", [fit.weights for fit in peer], peer[0].stamps[-1]),
    ]
    for name, fit_baseline in [("ours, --fit-baseline", True), ("ours, default", False)]:
        given = Networks(atlas), adjacency, NetworkOptions(fit_baseline=fit_baseline)
        fits = [timed(fit_person, lambda half=half: [half.copy()], *given, device="cpu") for half in halves]
        rows.append(describe(name, [networks.weights for (networks, _), _ in fits], fits[0][1]))
    print_table("Personal networks, real rest, from 100 parcels", [*HEADER, "r with atlas", "Changes agree"], rows)


def build(run: np.ndarray, adjacency, n_networks) -> np.ndarray:
    options = NetworkOptions(n_networks=n_networks)
    return fit_template([lambda: [run.copy()]], adjacency, options, seed=0, device="cpu").weights


def compare_groups(halves, adjacency) -> None:
    rows = []
    for n_networks in (17, 90):
        (first, seconds), (second, _) = (timed(build, half, adjacency, n_networks) for half in halves)
        maps = [first, second[match(second, first)]]
        rows.append([f"{n_networks} networks", *judge(maps, halves), f"{seconds:.1f}"])
    print_table("Templates from nothing but each half, paired afterwards", HEADER, rows)


def draw(weights: np.ndarray, covered: np.ndarray, path: Path) -> None:
    """Up to 18 evenly chosen networks, each from the side and the middle of its stronger hemisphere."""
    from matplotlib import pyplot
    from nilearn.datasets import load_fsaverage
    from nilearn.plotting import plot_surf

    meshes = load_fsaverage("fsaverage5")["inflated"].parts
    figure = pyplot.figure(figsize=(18, 13))
    for place, network in enumerate(weights[:: -(-len(weights) // 18)]):
        values = np.zeros(len(covered))
        values[covered] = network
        side, shown = max(zip(meshes, np.split(values, 2), strict=True), key=lambda pair: pair[1].sum())
        for column, view in enumerate(["lateral", "medial"], 1):
            axes = figure.add_subplot(6, 6, 2 * place + column, projection="3d")
            style = {"cmap": "hot_r", "vmin": 0, "vmax": 1, "threshold": FLOOR, "colorbar": False}
            plot_surf(meshes[side], shown, hemi=side, view=view, axes=axes, **style)
    figure.subplots_adjust(0, 0, 1, 1, 0, 0)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = make_parser(__doc__, peer=True)
    parser.add_argument("--figures", type=Path, help="folder for pictures of the whole run's networks")
    arguments = parser.parse_args()
    run, adjacency = load_real_rest()
    covered = run.std(axis=0) > 0
    run, adjacency, atlas = run[:, covered], adjacency[covered][:, covered], load_schaefer()[:, covered]
    for _ in range(6):  # soft edges, as a template has; pNet cannot leave its start's support
        atlas = atlas @ normalise(adjacency)
    atlas = scale_to_peak(atlas)
    atlas[atlas < FLOOR] = 0
    halves = [standardise(half.copy()) for half in np.split(run, 2)]
    n_iterations = 5 if arguments.quick else pnet_peer.PERSONAL_ITERATIONS
    compare_people(halves, atlas, adjacency, n_iterations, arguments.cache)
    compare_groups(halves, adjacency)
    if arguments.figures:
        for asked in (17, None):
            weights = build(standardise(run), adjacency, asked)
            draw(weights, covered, arguments.figures / f"networks-{len(weights)}.png")


if __name__ == "__main__":
    main()
