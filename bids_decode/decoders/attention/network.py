"""4DResNet-Att: a 4D convolution, stages of residual attention, and a linear head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

TEMPORAL_STRIDE = 2
N_MOTION_FILTERS = 8  # two for each axis, one for a rise and one for a fall
KERNEL_VOXELS = 27  # 3 x 3 x 3


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The sizes of a network; the defaults are the paper's.

    n_samples : time points in a clip
    widths : channels of each stage. Each stage after the first halves the grid.
    n_blocks : residual blocks in a main branch, and at the bottom of an attention branch
    n_readouts : features that weigh each position of the last grid by itself; 0 averages over the grid
    relative : divide each clip by the mean of its non-zero values
    noise : SD of the noise added to clips in training
    """

    grid: Sequence[int]
    n_outputs: int
    n_samples: int = 15
    stem: str = "4d"
    temporal_kernel: int = 3
    n_filters: int = 3
    stem_stride: int = 2
    widths: Sequence[int] = (16, 32, 64, 128)
    n_blocks: int = 2
    attention: bool = True
    n_readouts: int = 0
    dropout: float = 0.5
    relative: bool = True
    noise: float = 0.0

    @property
    def n_stem_steps(self) -> int:
        return (self.n_samples - self.temporal_kernel) // TEMPORAL_STRIDE + 1

    def stage_grid(self, stage: int) -> tuple[int, ...]:
        """The grid of the stage with this index, from 0."""
        return tuple(math.ceil(n / (self.stem_stride * 2**stage)) for n in self.grid)


def _convolve(x: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor | None, stride: int) -> torch.Tensor:
    """A padded 3D convolution. On a single slice only the kernel's middle plane meets anything but zeros."""
    middle = kernel.shape[-1] // 2
    if not middle:
        # Torch's own 1x1x1 convolution can leave the channels-last layout, which slows all that follows.
        points = x.movedim(1, -1)[:, ::stride, ::stride, ::stride]
        return functional.linear(points, kernel.flatten(1), bias).movedim(-1, 1)
    if 1 not in x.shape[2:]:
        return functional.conv3d(x, kernel, bias, stride, middle)
    axis = 2 + list(x.shape[2:]).index(1)
    plane = functional.conv2d(x.squeeze(axis), kernel.select(axis, middle), bias, stride, middle)
    return plane.unsqueeze(axis)


class Convolution(nn.Conv3d):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _convolve(x, self.weight, self.bias, self.stride[0])


class Stem4d(nn.Module):
    """A convolution over time and space, whose time steps become channels: filter f at step s is f * S + s.

    It runs as one 3D convolution over all frames, with the kernel repeated along a band. That multiplies
    by many zeros, and is still far faster than a 3D convolution of one channel for each tap and step.
    """

    band: torch.Tensor

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        n_taps, n_steps = sizes.temporal_kernel, sizes.n_stem_steps
        self.stride = sizes.stem_stride
        bound = KERNEL_VOXELS**-0.5
        self.weight = nn.Parameter(torch.empty(sizes.n_filters, n_taps, KERNEL_VOXELS).uniform_(-bound, bound))
        # The paper builds the stem from one 3D convolution a tap, each with a bias of its own.
        self.bias = nn.Parameter(torch.empty(sizes.n_filters, n_taps).uniform_(-bound, bound))
        frames = TEMPORAL_STRIDE * torch.arange(n_steps)[:, None] + torch.arange(n_taps)
        # Where the stride leaves a frame over it is the oldest: a causal clip ends on the one that counts.
        frames += sizes.n_samples - 1 - frames.max()
        self.register_buffer("band", functional.one_hot(frames).float(), persistent=False)

    @torch.no_grad()
    def tune_to_motion(self) -> None:
        """Make the `N_MOTION_FILTERS` filters answer to motion either way along each axis, and to a rise and a fall.

        A slope in space plus one in time is a motion detector (Adelson and Bergen, 1985). From random weights,
        finding one takes more steps than a small study gets.
        """
        slopes = torch.stack(
            torch.meshgrid([torch.arange(n) - (n - 1) / 2 for n in (self.weight.shape[1], 3, 3, 3)], indexing="ij")
        )
        in_time, *in_space = functional.normalize(slopes.flatten(1))
        level = functional.normalize(torch.ones_like(in_time), dim=0) / 2  # neighbours share much of their signal
        filters = [(slope + sign * in_time) / math.sqrt(2) for slope in in_space for sign in (1, -1)]
        self.weight.copy_(torch.stack([*filters, level, -level]).view_as(self.weight))
        self.bias.zero_()

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        kernel = torch.einsum("fkv,skt->fstv", self.weight, self.band).flatten(0, 1).unflatten(2, (3, 3, 3))
        bias = self.bias.sum(dim=1).repeat_interleave(len(self.band))
        return _convolve(clips, kernel, bias, self.stride)


def _normalised_convolution(n_in: int, n_out: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(Convolution(n_in, n_out, size, stride, bias=False), nn.BatchNorm3d(n_out))


class ResidualBlock(nn.Module):
    def __init__(self, n_in: int, n_out: int, stride: int = 1) -> None:
        super().__init__()
        self.first = _normalised_convolution(n_in, n_out, 3, stride)
        self.second = _normalised_convolution(n_out, n_out, 3)
        same = n_in == n_out and stride == 1
        self.shortcut = nn.Identity() if same else _normalised_convolution(n_in, n_out, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def _stack(width: int, n_blocks: int) -> nn.Sequential:
    return nn.Sequential(*[ResidualBlock(width, width) for _ in range(n_blocks)])


class Descent(nn.Module):
    """The U-shaped path of an attention branch: `depth` poolings down, and back up to the input's grid."""

    def __init__(self, width: int, depth: int, n_blocks: int) -> None:
        super().__init__()
        self.down = _stack(width, n_blocks if depth == 1 else 1)
        self.deeper = Descent(width, depth - 1, n_blocks) if depth > 1 else None
        if self.deeper:
            self.skip, self.up = ResidualBlock(width, width), ResidualBlock(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        low = self.down(functional.max_pool3d(x, 3, stride=2, padding=1))
        if self.deeper:
            low = self.up(self.deeper(low) + low + self.skip(low))
        return functional.interpolate(low, x.shape[2:], mode="trilinear", align_corners=True)


class Stage(nn.Module):
    """An entry block, then output = RB((1 + A) * M) for a main branch M and a mask A between 0 and 1."""

    def __init__(self, n_in: int, sizes: Architecture, index: int) -> None:
        super().__init__()
        width, depth = sizes.widths[index], len(sizes.widths) - 1 - index
        self.entry = ResidualBlock(n_in, width, stride=2 if index else 1)
        self.main = _stack(width, sizes.n_blocks)
        self.mask = None
        if sizes.attention:
            self.context = Descent(width, depth, sizes.n_blocks) if depth else _stack(width, sizes.n_blocks)
            self.mask = nn.Sequential(
                _normalised_convolution(width, width, 1),
                nn.ReLU(inplace=True),
                _normalised_convolution(width, width, 1),
                nn.Sigmoid(),
            )
        self.exit = ResidualBlock(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.entry(x)
        main = self.main(x)
        if self.mask:
            main = torch.addcmul(main, self.mask(self.context(x) + main), main)
        return self.exit(main)


def _mean_of_nonzero(clips: torch.Tensor) -> torch.Tensor:
    """Of each channels-last clip, or 1 where there is none."""
    # Slab by slab, which follows the memory and keeps each count within what float32 holds exactly.
    slabs = clips.movedim(1, -1).flatten(2)
    means = slabs.sum(dim=2).sum(dim=1) / torch.linalg.vector_norm(slabs, ord=0, dim=2).sum(dim=1)
    return torch.where(means.abs() > 0, means, 1).view(-1, 1, 1, 1, 1)


class Network(nn.Module):
    """(n_clips, n_samples, nx, ny, nz) clips to (n_clips, n_outputs) logits or estimates."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        n_channels = sizes.n_filters * sizes.n_stem_steps
        self.stem = (
            Stem4d(sizes) if sizes.stem == "4d" else Convolution(sizes.n_samples, n_channels, 3, sizes.stem_stride)
        )
        n_inputs = [n_channels, *sizes.widths[:-1]]
        self.stages = nn.Sequential(*[Stage(n_in, sizes, index) for index, n_in in enumerate(n_inputs)])
        self.dropout = nn.Dropout(sizes.dropout)
        n_features = sizes.widths[-1] * math.prod(sizes.stage_grid(len(sizes.widths) - 1))
        self.readout = nn.Linear(n_features, sizes.n_readouts, bias=False) if sizes.n_readouts else None
        # Rectified features all share a sign, so each step of Adam would swing a wide readout far off.
        self.centre = nn.BatchNorm3d(sizes.widths[-1], affine=False) if sizes.n_readouts else nn.Identity()
        self.head = nn.Linear(sizes.n_readouts or sizes.widths[-1], sizes.n_outputs)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        if self.training and self.sizes.noise:
            clips = torch.add(clips, torch.randn_like(clips), alpha=self.sizes.noise)
        x = clips.to(self.head.weight.dtype, memory_format=torch.channels_last_3d, copy=True)
        if self.sizes.relative:
            x /= _mean_of_nonzero(x.detach())
        x = self.stages(self.stem(x).relu_())
        if self.readout:
            return self.head(self.readout(self.dropout(self.centre(x).flatten(1))))
        return self.head(self.dropout(x.mean((2, 3, 4))))
