"""Fill TEMPLATEFLOW_HOME with the meshes, atlases and mask that offline machines are likely to need."""

from bids_decode.spaces import library

SPACES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
ATLASES = (
    *(f"Schaefer{n_parcels}x{n_networks}" for n_parcels in (100, 200, 400, 1000) for n_networks in (7, 17)),
    *(f"DiFuMo{n_maps}" for n_maps in (64, 128, 256)),
)


def fetch_templates() -> None:
    for space, n_vertices in library.MESHES:
        for hemi in "LR":
            print(library.find_mesh(space, hemi, n_vertices))
    for space in SPACES:
        for atlas in ATLASES:
            print(library.find_atlas(atlas, space))
    print(library.find_grey_matter(SPACES[0]))  # TemplateFlow has none for the other space


if __name__ == "__main__":
    fetch_templates()
