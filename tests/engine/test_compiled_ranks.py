"""The compiled step under DDP with SyncBN."""

import pytest
import torch
from compiled_workers import compute_norm_results, run_on_cpu_rank, run_on_one_gpu
from support import SHALLOW_RESNET, find_free_port, run_on_two_ranks, start_process
from torch.testing import assert_close

# Two iterations, in each of which a rank runs two micro-batches.
OPTIONS = {
    **SHALLOW_RESNET,
    "train_cfg.max_iters": 2,
    "train_cfg.micro_batch": 2,
    "train_dataloader.num_workers": 0,
    "optim_wrapper.optimizer.lr": 1e-3,
    "sync_bn": "torch",
}


@pytest.fixture(scope="module")
def norm_cases():
    generator = torch.Generator().manual_seed(0)
    features, target = torch.randn(2, 4, 3, 5, 6, generator=generator)
    return [
        ({}, features + torch.arange(4.0).view(4, 1, 1, 1), target),
        (dict(momentum=None, affine=False), features + 1000, target),
        ({}, features[..., :1, :1].contiguous(), target[..., :1, :1]),
    ]


@pytest.fixture(scope="module")
def rank_results(norm_cases, config, tmp_path_factory):
    if torch.cuda.is_available():
        pytest.skip("two ranks would need two GPUs")
    work_dir = tmp_path_factory.mktemp("compiled")
    compiled = dict(backend="eager", fullgraph=True)
    options = {**OPTIONS, "train_dataloader.batch_size": 8, "model.compiled": compiled}
    run_on_two_ranks(run_on_cpu_rank, norm_cases, config, work_dir, options)
    return [torch.load(work_dir / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("index", range(3), ids=["default", "large mean", "one pixel"])
def test_sync_batch_norm_on_uneven_ranks_equals_one_process(index, norm_cases, rank_results):
    options, features, target = norm_cases[index]
    layer = torch.nn.BatchNorm2d(3, **options).double()
    expected = compute_norm_results(layer, features.double(), target.double())
    rank0_result, rank1_result = (results[0][index] for results in rank_results)
    per_image = [torch.cat(pair) for pair in zip(rank0_result[0], rank1_result[0])]
    gradients = [sum(pair) for pair in zip(rank0_result[1], rank1_result[1])]
    assert_close(
        [per_image, gradients, rank0_result[2]], expected, rtol=1e-4, atol=1e-3, check_dtype=False
    )
    assert_close(rank0_result[2], rank1_result[2], rtol=0, atol=0)


def test_compiled_ranks_trace_two_graphs_and_reduce_once_per_update(rank_results):
    rank0_result, rank1_result = (results[1] for results in rank_results)
    for result in (rank0_result, rank1_result):
        assert (result["graph_count"], result["reduction_count"]) == (2, 2)
        assert result["norm_count"] == sum(key.endswith("running_var") for key in result["state"])
    assert_close(rank0_result["state"], rank1_result["state"], rtol=0, atol=0)


@pytest.mark.gpu
def test_inductor_under_ddp_matches_eager_weights(config, tmp_path):
    options = {**OPTIONS, "train_dataloader.batch_size": 16, "train_cfg.micro_batch": 8}
    process = start_process(run_on_one_gpu, find_free_port(), config, tmp_path, options)
    process.join(240)
    process.kill()
    assert process.exitcode == 0
    expected, result = torch.load(tmp_path / "results.pt")
    assert result["norm_count"] > 0 and result["reduction_count"] == 2
    assert result["graph_count"] <= 3  # the preprocessing, the probe and the training pass
    assert_close(result["state"], expected["state"], rtol=1e-2, atol=2e-3)
