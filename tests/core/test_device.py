import pytest
import torch

from mmseg_advstyle.core.device import (
    is_winograd_faster,
    limit_threads,
    resolve_precision,
    select_device,
)
from mmseg_advstyle.errors import InputError


@pytest.mark.parametrize(
    ("features", "precision", "uses_winograd"),
    [
        ("avx2 sse4a", "fp32", True),  # AMD Zen 3
        ("avx2 avx512_f", "fp32", False),  # Intel Skylake
        ("avx2 avx512_f avx512_bf16", "fp32", False),  # Intel Cooper Lake
        ("avx2 avx512_f avx512_bf16 amx_bf16", "bf16", False),  # Intel Sapphire Rapids
        ("avx2 avx512_f avx512_bf16 sse4a", "bf16", False),  # AMD Zen 4
        ("neon", "fp32", False),
    ],
)
def test_cpu_defaults_follow_the_processor(features, precision, uses_winograd, monkeypatch):
    capabilities = dict.fromkeys(features.split(), True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_precision("auto", torch.device("cpu")) == precision
    assert is_winograd_faster() == uses_winograd


def test_winograd_is_not_selected_when_gpu_is_available(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict(avx2=True))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert not is_winograd_faster()


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "xla", "hpu"])
def test_select_device_rejects_an_unusable_device(name):
    with pytest.raises(InputError, match=f"(?s){name}.*--device cpu"):
        select_device(name)


def test_limit_threads_restores_the_count_after_an_error():
    previous_count = torch.get_num_threads()
    with pytest.raises(KeyError), limit_threads(previous_count + 1):
        assert torch.get_num_threads() == previous_count + 1
        raise KeyError
    assert torch.get_num_threads() == previous_count
