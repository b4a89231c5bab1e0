"""Where numerical code puts tensors aside without knowing of files."""

from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

if TYPE_CHECKING:
    import torch

Tensors: TypeAlias = "dict[str, torch.Tensor]"
Value = TypeVar("Value")


class Stash(Protocol):
    """Room for one set of contiguous tensors on the CPU. `load` gives None if it holds nothing."""

    def load(self) -> "Tensors | None": ...

    def save(self, tensors: Tensors) -> None: ...


def select(tensors: dict[str, Value], prefix: str) -> dict[str, Value]:
    """Those whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def copy_to_cpu(tensors: Tensors) -> Tensors:
    """Contiguous copies that share no memory, as safetensors needs."""
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
