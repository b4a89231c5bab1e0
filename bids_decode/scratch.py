"""Room for the libraries' temporary files and caches in a container whose HOME and /tmp are read-only."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

CACHE_VARIABLES = ("MPLCONFIGDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NILEARN_DATA")


@contextlib.contextmanager
def setting_variables(values: dict[str, str]) -> Iterator[None]:
    """Workers inherit the environment, so this reaches them too."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _is_writable(folder: str | None) -> bool:
    return bool(folder) and os.access(str(folder), os.W_OK | os.X_OK)


@contextlib.contextmanager
def providing_scratch(work: Path) -> Iterator[None]:
    """Point whatever has nowhere to write at a folder in `work`, which is removed afterwards."""
    has_home = _is_writable(os.environ.get("HOME"))
    names = [name for name in CACHE_VARIABLES if not (has_home or _is_writable(os.environ.get(name)))]
    if os.name == "posix" and not _is_writable(os.environ.get("TMPDIR") or "/tmp"):
        names += ["TMPDIR", "JOBLIB_TEMP_FOLDER"]
    if not names:
        yield
        return
    work.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="scratch-", dir=work, ignore_cleanup_errors=True) as folder,
        setting_variables(dict.fromkeys(names, folder)),
    ):
        tempfile.tempdir = None  # Python remembers its first choice
        try:
            yield
        finally:
            tempfile.tempdir = None
