"""Worker functions for the tests of distributed compilation."""

import os
from pathlib import Path

import torch
from torch._dynamo.utils import counters
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from mmseg_advstyle import apis
from mmseg_advstyle.apis import run_config
from mmseg_advstyle.models.norms.sync_batch_norm import TraceableSyncBatchNorm


def compute_norm_results(layer, features, target):
    """Return the output, the gradients and the buffers after two passes."""
    features = features.clone().requires_grad_()
    for _ in range(2):
        output = layer(features)
        (output * target).square().sum().backward()
    gradients = [weight.grad for weight in layer.parameters()]
    return [output.detach(), features.grad], gradients, list(layer.buffers())


def run_norm_cases(rank, cases):
    results = []
    for options, features, target in cases:
        layer = TraceableSyncBatchNorm(features.shape[1], **options)
        layer.compile(backend="aot_eager", fullgraph=True, dynamic=False)
        indices = slice(1, None) if rank else slice(1)
        results.append(compute_norm_results(layer, features[indices], target[indices]))
    return results


def train_and_count_graphs(config, work_dir, options):
    """Train under DDP, and return the state, the graph count and the number of reductions."""
    reductions, original_init = [], DistributedDataParallel.__init__

    def count_reduction(group, bucket):
        reductions.append(bucket.is_last())
        return allreduce_hook(group, bucket)

    def initialize_with_hook(self, *args, **kwargs):
        original_init(self, *args, **kwargs)
        self.register_comm_hook(None, count_reduction)

    DistributedDataParallel.__init__ = initialize_with_hook
    counters.clear()
    try:
        runner = apis.train(
            config, work_dir=work_dir, launcher="pytorch", validate=False, options=options
        )
    finally:
        DistributedDataParallel.__init__ = original_init
    model = runner.model.module
    return dict(
        state={key: value.cpu() for key, value in model.state_dict().items()},
        graph_count=counters["stats"]["unique_graphs"],
        reduction_count=sum(reductions),
        norm_count=sum(isinstance(layer, TraceableSyncBatchNorm) for layer in model.modules()),
    )


def run_on_cpu_rank(rank, cases, config, work_dir, options):
    # Both exclude SyncBN on a CPU, where only the traceable layer works.
    run_config.iter_nested_dicts = lambda config: []
    DistributedDataParallel._passing_sync_batchnorm_handle = lambda *args: None
    results = run_norm_cases(rank, cases), train_and_count_graphs(config, work_dir, options)
    torch.save(results, Path(work_dir, f"rank{rank}.pt"))


def run_on_one_gpu(port, config, work_dir, options):
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl")
    results = [
        train_and_count_graphs(
            config, Path(work_dir, name), {**options, "model.compiled": compiled}
        )
        for name, compiled in (("eager", False), ("compiled", dict(fullgraph=True)))
    ]
    torch.save(results, Path(work_dir, "results.pt"))
    torch.distributed.destroy_process_group()
