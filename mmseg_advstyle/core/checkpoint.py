"""Reading and writing tensor files without running code, and comparing state dicts."""

import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from ..errors import InputError
from .filesystem import atomic_write
from .formats import CHECKPOINT, Format

HUB_SCHEME = "hf://"
SAFE_SCHEME = "safe://"
ADAPTER_KEY_MARKER = ".lora_"
"""Marks the keys of low-rank adapters, which a file with merged or initial weights lacks."""

type Checkpoint = dict[str, Any]

_TORCH_FILE_SIGNATURES = (b"PK", b"\x80")  # a zip archive, and the legacy pickle stream
_HISTORY_BUFFER = "mmengine.logging.history_buffer.HistoryBuffer"
_LOG_GLOBALS = (
    *("builtins.getattr", "numpy.dtype", "numpy.ndarray"),
    *(_HISTORY_BUFFER + suffix for suffix in ("", ".min", ".max", ".mean", ".current")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
)


class _UnpicklePlaceholder:
    """Replaces the log objects that other trainers pickle with their weights."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _build_unsafe_file_error(subject: str | Path) -> InputError:
    return InputError(
        f"{subject} contains objects other than tensors and built-in types, and opening it could "
        "run code. If you trust it, load it and save only its 'state_dict' with torch.save."
    )


@contextmanager
def force_weights_only_load() -> Iterator[None]:
    """Force ``weights_only=True`` on every ``torch.load``; MMEngine would fall back from it."""
    variable_name = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
    was_set = variable_name in os.environ
    os.environ.setdefault(variable_name, "1")
    try:
        yield
    except pickle.UnpicklingError as error:
        raise _build_unsafe_file_error("A checkpoint that the config names") from error
    finally:
        if not was_set:
            del os.environ[variable_name]


def write_checkpoint(
    path: str | Path, content: Mapping[str, Any], file_format: Format = CHECKPOINT
) -> None:
    """Save ``content`` atomically, with the version of ``file_format`` in ``meta["advstyle"]``."""
    meta = content.get("meta", {})
    metadata = meta.get("advstyle", {}) | file_format.add_version()
    with atomic_write(path) as file:
        torch.save(dict(content, meta=dict(meta, advstyle=metadata)), file)


def read_checkpoint(source: str | Path, file_format: Format = CHECKPOINT) -> Checkpoint:
    """Read a ``.pth`` or ``.safetensors`` file, or ``hf://<repository>``, onto the CPU.

    Its ``meta["advstyle"]``, if it has one, is converted to the current version of ``file_format``.

    Raises:
        InputError: The file is missing, damaged or newer, or loading it could run code.
    """
    source = str(source)
    path = _download_weights(source) if source.startswith(HUB_SCHEME) else Path(source).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the path of a model file in it.")
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}. Check the path.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        checkpoint = _load_safely(path)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and _has_torch_signature(path):
            raise _build_unsafe_file_error(path) from error
        raise InputError(f"{path} is damaged or is no checkpoint. {file_format.remedy}") from error
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path} contains a {type(checkpoint).__name__}. Give a file of weights.")
    meta = checkpoint.get("meta", {})
    meta.pop("config", None)  # MMEngine would execute this text when it resumes
    if "advstyle" in meta:
        meta["advstyle"] = file_format.migrate(meta["advstyle"], path)
    return checkpoint


def _load_safely(path: Path, *, mmap: bool = False) -> Any:
    with torch.serialization.safe_globals([(_UnpicklePlaceholder, name) for name in _LOG_GLOBALS]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)


def _has_torch_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2).startswith(_TORCH_FILE_SIGNATURES)


def has_format_version(path: Path) -> bool:
    """Return whether this package wrote the tensor file ``path``. Its tensors are not read."""
    try:
        return "format_version" in _load_safely(path, mmap=True)["meta"]["advstyle"]
    except Exception:  # the file can have any content
        return False


def _download_weights(source: str) -> Path:
    repository = source.removeprefix(HUB_SCHEME)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the client's errors share no base class across its releases
        raise InputError(
            f"Could not download {repository} from Hugging Face ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors and add\n"
            "  --cfg-options model.backbone.init_cfg.checkpoint=/path/to/model.safetensors\n"
            "or start without ImageNet weights:\n"
            "  --cfg-options model.backbone.init_cfg=None"
        ) from error


@CheckpointLoader.register_scheme([HUB_SCHEME, SAFE_SCHEME])
def load_from_advstyle(filename: str, map_location: object = None) -> Checkpoint:
    """Let MMEngine read ``hf://<repository>`` and ``safe://<path>`` by :func:`read_checkpoint`."""
    return read_checkpoint(filename.removeprefix(SAFE_SCHEME))


def extract_state_dict(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the tensors of ``checkpoint``, without the key prefix of a distributed wrapper."""
    state = checkpoint.get("state_dict", checkpoint)
    return {k.removeprefix("module."): v for k, v in state.items() if isinstance(v, Tensor)}


def find_state_dict_mismatches(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, str]:
    """Describe each key of ``weights`` that is missing, unexpected or mismatched in ``model``."""
    expected = model.state_dict()
    if not any(ADAPTER_KEY_MARKER in key for key in weights):
        expected = {key: value for key, value in expected.items() if ADAPTER_KEY_MARKER not in key}
    mismatches = {key: "not in the model" for key in weights if key not in expected}
    for key, value in expected.items():
        if key not in weights:
            mismatches[key] = "not in the file"
        elif weights[key].shape != value.shape:
            mismatches[key] = (
                f"{tuple(weights[key].shape)} in the file, {tuple(value.shape)} in the model"
            )
    optional_suffixes = ("num_batches_tracked", "antialias")  # layers load with or without these
    return {
        key: text
        for key, text in mismatches.items()
        if key.rpartition(".")[2] not in optional_suffixes
    }


def format_mismatches(mismatches: Mapping[str, str], limit: int = 6) -> str:
    """Format the first ``limit`` results of :func:`find_state_dict_mismatches`, one per line."""
    lines = [f"  {key}: {text}" for key, text in list(mismatches.items())[:limit]]
    if len(mismatches) > limit:
        lines.append(f"  and {len(mismatches) - limit} more")
    return "\n".join(lines)
