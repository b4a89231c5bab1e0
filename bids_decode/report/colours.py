"""One colour for each state."""

from collections.abc import Sequence
from itertools import cycle

from bids_decode.events import REST

INK, MUTED, FAINT, ACCENT, ALERT = "#1f2933", "#66707a", "#b8bcc2", "#1d4e6e", "#b4451a"
BRIGHT = "#2b7bab"
# Six of Okabe and Ito's colours. Each later one lies as far as it can from the earlier ones and from the grey of
# rest, in the worst case over full colour vision, protanopia, deuteranopia and tritanopia.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#552200", "#ddbb77"),
    *("#776633", "#882244", "#9988ff", "#88cc99", "#442255", "#994477", "#77aa44", "#773388", "#992200"),
    *("#00ddee", "#cccc55", "#660022", "#cc6666", "#004433", "#5544aa", "#7788dd"),
)
# Networks take lighter colours, from Paul Tol's schemes, so that they do not pass for states.
NETWORK_PALETTE = (
    *("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb"),
    *("#aa4499", "#99ddff", "#aaaa00", "#882255", "#117733"),
)


def colour_states(states: Sequence[str]) -> dict[str, str]:
    """By place among a task's states, in their order; rest is always grey."""
    palette = cycle(PALETTE)
    return {state: FAINT if state == REST else next(palette) for state in states}
