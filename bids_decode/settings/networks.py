from dataclasses import dataclass
from typing import Literal

from bids_decode.settings.declare import option


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """Functional networks"""

    n_networks: int | Literal["auto"] | None = option(
        None,
        int,
        "number of networks, or 'auto' for the Laplace criterion (default: as many as the data support, up to 90)",
        words=["auto"],
        minimum=2,
        maximum=1000,
    )
    network_fit: str = option(
        "personal",
        str,
        "'personal' fits each person to the template, 'joint' fits everyone together as Li and Fan do, "
        "'group' gives everyone the template's maps",
        choices=["personal", "joint", "group"],
    )
    sparsity: float = option(2.0, float, "higher values give smaller networks", minimum=0)
    smoothness: float = option(30.0, float, "higher values give smoother networks", minimum=0)
    fit_baseline: bool = option(
        False,
        bool,
        "make the networks explain each location's mean level as well as its fluctuations, as pNet does",
    )
    prune: bool = option(False, bool, "merge the template's networks that carry the same signal")
    template_size: int = option(20, int, "most participants that the template is built from", minimum=1)
