"""What a reader must know before believing a score, in the same words on the console and on the page."""

from typing import Any

from bids_decode.report.wording import number, percent, seconds


def list_rivals(metrics: dict[str, Any]) -> list[str]:
    """The nuisances that do about as well as the decoder. They are said before its score."""
    rivals = []
    if metrics.get("motion_is_near"):
        score = percent(metrics["controls"]["motion"])
        rivals.append(f"Head motion alone gets {score} with no brain data, so it may explain this result.")
    for key, name in {"motion_r": "Head motion", "amount_r": "The amount of usable data"}.items():
        if metrics.get(key) and 0 < (metrics.get("spearman_r") or 0) <= metrics[key]:
            size = number(metrics[key])
            rivals.append(f"{name} alone follows {metrics['target']} at |r| = {size}, so it may explain this result.")
    return rivals


def list_limits(metrics: dict[str, Any]) -> list[str]:
    """What has kept the score lower than it might be."""
    limits = []
    if (lag := metrics.get("better_lag")) is not None:
        limits.append(
            f"The signals follow the events best at a lag of {seconds(lag)}, and not at the "
            f"{' or '.join(map(seconds, metrics['lags']))} in use. "
            f"Check the onsets and StartTime, or give --lag {lag:g}."
        )
    if band := metrics.get("passband"):
        removed = {}
        if high := band["high_pass"]:
            removed["high-pass"] = f"changes slower than {seconds(1 / high)} a cycle ({high:g} Hz), as long blocks make"
        if low := band["low_pass"]:
            removed["low-pass"] = f"changes faster than {seconds(1 / low)} a cycle ({low:g} Hz), as brief events make"
        kind = "band-pass" if high and low else next(iter(removed))
        limits.append(f"The data came filtered. The {kind} filter has removed {', and '.join(removed.values())}.")
    return limits
