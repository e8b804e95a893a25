"""Builds the record of a run, and stores it in each checkpoint."""

from typing import Any, override

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.utils.data import Dataset

from ...core import formats
from ...core.checkpoint import Checkpoint
from ...core.device import resolve_precision
from ...core.run_record import RunRecord, get_run_name, select_recorded_settings
from ...core.settings import collect_model_settings, flatten_settings, to_json_compatible
from ...data.fingerprints import DIGEST_SIZE, compute_digest, compute_sample_digests
from ...reports.schema import collect_training_warnings
from ..batch_plan import BatchPlan, get_accumulation
from ..runner_access import get_load_path, unwrap_model

_SECTIONS = ("train_dataloader", "optim_wrapper", "param_scheduler", "train_cfg", "custom_hooks")


class RunRecordHook(Hook):
    """Holds the :class:`RunRecord` of the weights that a runner trains or has loaded.

    No config names it, so none can omit it: the hooks that save, check or report a run register it
    in ``before_run``.
    """

    # The only priority at which a hook can be added while the runner iterates over its hooks.
    priority = "LOWEST"

    def __init__(self) -> None:
        self._record: RunRecord | None = None
        self._image_digests: set[bytes] = set()  # also those of the run that is fine-tuned
        self._is_training = False

    def get_record(self, runner: Runner) -> RunRecord | None:
        """Return the record, or ``None`` for weights of unknown origin."""
        # An out-of-memory error can lower the micro-batch at any iteration.
        if self._record and self._is_training and (plan := _get_batch_plan(runner)):
            micro_batch_size = max(
                indices.stop - indices.start for indices, _ in plan.list_micro_batches()
            )
            self._record = self._record.add_micro_batch(plan.per_process, micro_batch_size)
        return self._record

    def count_training_images(self, dataset: Dataset[Any]) -> int | None:
        """Count the images of ``dataset`` that the weights were trained on, if that is known."""
        if not self._image_digests:
            return None
        return sum(item.image in self._image_digests for item in compute_sample_digests(dataset))

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        self._record = RunRecord.from_checkpoint(checkpoint)
        metadata = checkpoint.get("meta", {}).get("advstyle", {})
        digests = bytes.fromhex(metadata.get("image_digests", ""))
        starts = range(0, len(digests), DIGEST_SIZE)
        self._image_digests = {digests[start : start + DIGEST_SIZE] for start in starts}

    @override
    def before_train(self, runner: Runner) -> None:
        record = build_run_record(runner)
        if runner.iter and self._record:
            record = self._record.resume_as(record, runner.iter)
        self._record, self._is_training = record, True
        digests = compute_sample_digests(runner.train_dataloader.dataset)
        self._image_digests |= {item.image for item in digests}
        runner.logger.info(f"Training in {record.precision}, total batch {record.total_batch}.")
        for warning in collect_training_warnings(record):
            runner.logger.warning(warning)

    @override
    def after_train(self, runner: Runner) -> None:
        self.get_record(runner)
        self._is_training = False

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        if record := self.get_record(runner):
            metadata = formats.CHECKPOINT.add_version(
                training=record.to_dict(), image_digests=b"".join(sorted(self._image_digests)).hex()
            )
            checkpoint["meta"]["advstyle"] = checkpoint["meta"].get("advstyle", {}) | metadata


def build_run_record(runner: Runner) -> RunRecord:
    """Describe the training that ``runner`` is configured for."""
    cfg, loader = runner.cfg, runner.train_dataloader
    lr_scaling, optim_wrapper = cfg.get("auto_scale_lr") or {}, cfg.get("optim_wrapper", {})
    sections = {
        **{name: cfg.get(name) for name in _SECTIONS},
        **{f"default_hooks.{key}": hook for key, hook in (cfg.get("default_hooks") or {}).items()},
        "load_from": get_load_path(runner),
        "auto_scale_lr.enable": lr_scaling.get("enable"),
        "randomness.diff_rank_seed": cfg.get("randomness", {}).get("diff_rank_seed"),
    }
    settings = flatten_settings({name: section for name, section in sections.items() if section})
    excluded_hooks = [type(h).__name__ for h in runner.hooks if not getattr(h, "is_recorded", True)]
    accumulation, plan = get_accumulation(cfg), _get_batch_plan(runner)
    iteration_batch = plan.total_batch if plan else loader.batch_size * runner.world_size
    uses_amp = optim_wrapper.get("type") == "AmpOptimWrapper"
    return RunRecord(
        name=get_run_name(cfg.filename),
        sources=to_json_compatible(getattr(loader.dataset, "metainfo", {}).get("domains", {})),
        sample_count=len(compute_sample_digests(loader.dataset)) or None,
        data_fingerprint=compute_data_fingerprint(loader.dataset),
        max_iters=runner.max_iters,
        total_batch=iteration_batch * accumulation,
        recipe_batch=lr_scaling.get("base_batch_size"),
        accumulation=accumulation,
        processes=runner.world_size,
        precision=optim_wrapper.get("dtype", "fp16") if uses_amp else get_precision(runner),
        settings=collect_model_settings(cfg) | select_recorded_settings(settings, excluded_hooks),
    )


def compute_data_fingerprint(dataset: Dataset[Any], *, sort: bool = False) -> str | None:
    """Return a digest of all images and labels, or ``None`` if ``dataset`` does not list them.

    With ``sort``, it does not depend on the order of the samples.
    """
    digests = [b"".join(item) for item in compute_sample_digests(dataset)]
    return compute_digest(b"".join(sorted(digests) if sort else digests)).hex() if digests else None


def get_precision(runner: Runner) -> str:
    """Return the precision in which the runner's model trains on its device."""
    model = unwrap_model(runner)
    return resolve_precision(getattr(model, "precision", "fp32"), next(model.parameters()).device)


def _get_batch_plan(runner: Runner) -> BatchPlan | None:
    """Return the training loop's plan. Stock loops and the epoch loop have none."""
    return getattr(runner.train_loop, "batch_plan", None)
