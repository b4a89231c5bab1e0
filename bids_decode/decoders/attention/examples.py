"""What the network learns from, and the batches drawn from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch

from bids_decode.decoders.attention.clips import Clip, list_blocks, place_windows, read_clips, weigh_frames
from bids_decode.decoders.devices import is_gpu
from bids_decode.decoders.plan import Plan
from bids_decode.samples import UNSCORED, Samples

# One instance: a run, the stretch of anchors that its clip is drawn from, and its state or trait.
INSTANCE = np.dtype([("run", "i4"), ("first", "i4"), ("n_anchors", "i4"), ("target", "f4")])

# The share of training clips that are cut short, as those at either end of a run are.
CUT_SHARE = 0.1


def as_one_state(run: Samples) -> Samples:
    """For regression, which needs no events: every usable frame is in state 0."""
    return replace(run, labels=np.where(run.usable, 0, UNSCORED))


def list_block_instances(runs: Sequence[Samples], clip: Clip, *, margin: int) -> np.ndarray:
    """The paper's instances: each block is one, and any window of it stands for it."""
    rows = []
    for index, run in enumerate(runs):
        for block, state in list_blocks(run):
            anchors = place_windows(block, clip.n_samples, margin=margin)
            rows.append((index, anchors[0], len(anchors), state))
    return np.array(rows, INSTANCE)


def list_frame_instances(runs: Sequence[Samples], clip: Clip) -> np.ndarray:
    """One instance for each scored frame whose clip lies within its run.

    A clip that reaches past the run shows where in the run it is, and so would teach the schedule. Such
    clips serve only for states that have no others.
    """
    tables, inside = [], []
    for index, run in enumerate(runs):
        offsets, _ = weigh_frames(clip, run.tr)
        frames = np.flatnonzero(run.scored)
        table = np.empty(len(frames), INSTANCE)
        table["run"], table["first"], table["n_anchors"] = index, frames, 1
        table["target"] = run.labels[frames]
        tables.append(table)
        inside.append((frames + offsets[0] >= 0) & (frames + offsets[-1] < len(run.labels)))
    instances, whole = np.concatenate(tables), np.concatenate(inside)
    return instances[whole | ~np.isin(instances["target"], instances["target"][whole])]


@lru_cache(maxsize=4)
def _shuffle_epoch(n_instances: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(n_instances)


@dataclass(frozen=True)
class Examples:
    runs: Sequence[Samples]
    instances: np.ndarray
    clip: Clip
    pinned: bool = False  # in memory that a GPU copies from at full speed

    def draw(self, positions: range, *, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Clips and targets at `positions` of an endless queue, in which each epoch is shuffled afresh."""
        picks = []
        for position in positions:
            rng = np.random.default_rng([seed, position, 1])
            epoch, index = divmod(position, len(self.instances))
            instance = self.instances[_shuffle_epoch(len(self.instances), seed, epoch)[index]]
            anchor = int(instance["first"] + rng.integers(instance["n_anchors"]))
            within = slice(None)
            if self.clip.spacing is not None and rng.random() < CUT_SHARE:
                offset = rng.choice(weigh_frames(self.clip, self.runs[instance["run"]].tr)[0])
                within = slice(max(0, anchor + offset), None) if offset <= 0 else slice(anchor + offset)
            picks.append((instance, anchor, within))
        return self._read(picks)

    def read_middles(self, instances: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The middle clip and the target of each of `instances`."""
        return self._read([(row, row["first"] + row["n_anchors"] // 2, slice(None)) for row in instances])

    def _read(self, picks: Sequence[tuple[np.void, int, slice]]) -> tuple[torch.Tensor, torch.Tensor]:
        shape = (len(picks), self.clip.n_samples, *self.runs[0].values.shape[1:])
        dtype = torch.float16 if self.clip.spacing is None else torch.float32
        clips = torch.empty(shape, dtype=dtype, pin_memory=self.pinned)
        for slot, (instance, anchor, within) in zip(clips, picks, strict=True):
            run = self.runs[instance["run"]]
            # NumPy copies in the calling thread; torch would start a team of threads in each reader.
            slot.numpy()[:] = read_clips(run, np.array([anchor]), self.clip, within=within)[0].numpy()
        return clips, torch.tensor([float(instance["target"]) for instance, _, _ in picks])


def list_examples(runs: Sequence[Samples], clip: Clip, plan: Plan, trait: dict[str, float] | None) -> Examples:
    """The instances of the recipe. A trait is standardised by the mean and SD in `trait`."""
    if plan.recipe == "paper":
        instances = list_block_instances(runs, clip, margin=plan.attention.trial_margin or 0)
    else:
        instances = list_frame_instances(runs, clip)
    if trait:
        targets = np.array([run.target for run in runs], float)
        instances["target"] = (targets[instances["run"]] - trait["mean"]) / trait["sd"]
    return Examples(runs, instances, clip, pinned=is_gpu(plan.device))
