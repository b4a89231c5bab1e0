"""One person's networks, against a frozen template."""

from functools import partial

from scipy import sparse

from bids_decode.networks.maps import Networks, Person, scale_to_peak
from bids_decode.networks.quality import Quality, assess
from bids_decode.networks.solver import solve_maps
from bids_decode.networks.summary import Summary, choose_rank, summarise
from bids_decode.settings.networks import NetworkOptions
from bids_decode.stash import Stash


def fit_person(
    person: Person,
    template: Networks,
    adjacency: sparse.csr_array,
    options: NetworkOptions,
    *,
    device: str,
    stash: Stash | None = None,
    n_threads: int = 1,
) -> tuple[Networks, Quality]:
    """The person's maps, in the template's order and zero where they have no data, and their quality."""
    summary = summarise_for(template, person, stash, device=device)
    if options.network_fit == "group":
        weights = scale_to_peak(template.weights * summary.covered)
    else:
        solve = partial(solve_maps, adjacency=adjacency, options=options, device=device, n_threads=n_threads)
        weights = solve(
            summary,
            template.weights,
            others=template.coupling,
            n_others=template.n_people,
            keeps_apart=template.keeps_apart,
        )
    return Networks(weights), assess(weights, template.weights, summary)


def summarise_for(template: Networks, person: Person, stash: Stash | None, *, device: str) -> Summary:
    """Everyone is read as the template's own people were, so what `fit_template` left in `stash` can stand in."""
    n_networks, n_locations = template.weights.shape
    rank = choose_rank(n_networks)
    return summarise(person, n_locations, rank=template.rank or rank, device=device, stash=stash).truncate(rank)
