"""The parts of the benchmark, and the jobs that each one times."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, product
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS

from ..core import formats
from ..core.config_paths import get_config_directory
from ..core.device import resolve_precision, select_device
from ..core.filesystem import report_write_errors, write_json, write_text
from ..core.outputs import reserve_outputs
from ..engine.training_loader import count_default_workers
from ..errors import InputError
from ..segmentation.datasets.synthetic import write_scenes
from .inference import measure_inference
from .loading import time_loading
from .process import Job, run_jobs
from .signs import measure_sign_round
from .table import Measurement, describe_hardware, format_table
from .timing import TimingSchedule
from .variants import (
    BASELINES,
    GRAPHED,
    build_small_config,
    build_test_config,
    build_training_config,
)

PARTS = (
    "step",
    "economy",
    "small",
    "load",
    "evaluate",
    "evaluate-large",
    "infer",
    "methods",
    "digits",
)
BACKBONES = ("r50", "r101", "mobilenetv2")
NORMS = ("plain", "ibn", "isw")

# Compiling, two warm-up iterations and the recording of a CUDA graph.
_SETUP_ITERATIONS = 4
# GPU memory for one 768 px image of an AdvStyle step in bf16, with a margin.
_IMAGE_GIB = dict(r50=1.8, r101=2.4, mobilenetv2=1.5)


def benchmark(
    work_dir: str | Path = "work_dirs/benchmark",
    *,
    parts: Sequence[str] = PARTS,
    backbones: Sequence[str] = BACKBONES,
    norms: Sequence[str] = NORMS,
    crops: Sequence[int] = (192, 768),
    batch: int | Sequence[int] | None = None,
    steps: int | None = None,
    compiled: bool = False,
    gtav: str | Path | None = None,
) -> list[Measurement]:
    """Measure, and write ``benchmark.md`` and ``benchmark.json``. See ``advstyle benchmark -h``."""
    for requested_names, valid_names in ((parts, PARTS), (backbones, BACKBONES), (norms, NORMS)):
        if unknown := [name for name in requested_names if name not in valid_names]:
            raise InputError(
                f"Unknown: {', '.join(unknown)}. Choose from {', '.join(valid_names)}."
            )
    on_gpu = select_device().type == "cuda"
    batch_sizes = [batch] if isinstance(batch, int) else batch or [4 if on_gpu else 2]
    work_dir = Path(work_dir).absolute()
    results: list[Measurement] = []
    with (
        reserve_outputs(work_dir, files=["benchmark.md", "benchmark.json"]),
        report_write_errors(work_dir),
        DefaultScope.overwrite_default_scope("mmseg"),
        tempfile.TemporaryDirectory(dir=work_dir) as scratch_directory,
    ):
        suite = _Suite(Path(scratch_directory), steps or (48 if on_gpu else 3), on_gpu)
        jobs: list[Job] = []
        for backbone, crop, batch_size in product(backbones, crops, batch_sizes):
            for norm in norms if "step" in parts else ():
                jobs += suite.build_step_jobs(backbone, norm, crop, batch_size, compiled)
            for variant in ("stock", "plain", "economy") if "economy" in parts else ():
                jobs.append(suite.build_training_job(variant, backbone, "plain", crop, batch_size))
        for backbone in backbones:
            jobs += suite.build_test_jobs(backbone, large=False) if "evaluate" in parts else []
            jobs += suite.build_test_jobs(backbone, large=True) if "evaluate-large" in parts else []
        should_time_small = "small" in parts and on_gpu
        jobs += suite.build_small_jobs() if should_time_small else []
        jobs += suite.build_method_jobs() if "methods" in parts else []
        jobs += suite.build_digits_jobs() if "digits" in parts else []
        # Jobs that compile come first, so that they share a group and compile at once.
        jobs.sort(key=lambda job: job.variant in BASELINES or not job.work.startswith("step"))
        loading_measurements = suite.measure_loading(gtav) if "load" in parts else ()
        sign_measurements = (
            measure_sign_round(suite.scratch, 2 * suite.steps) if should_time_small else ()
        )
        for measurement in chain(
            run_jobs(jobs, suite.scratch),
            sign_measurements,
            loading_measurements,
            measure_inference(suite.scratch, suite.steps) if "infer" in parts else (),
        ):
            print(f"Measured {measurement.work}: {measurement.variant}", file=sys.stderr)
            results.append(measurement)  # saved immediately, in case of an interruption
            write_text(work_dir / "benchmark.md", format_table(results))
            content = dict(
                format_version=formats.BENCHMARK.version,
                hardware=describe_hardware(),
                results=list(map(asdict, results)),
            )
            write_json(work_dir / "benchmark.json", content)
    return results


@dataclass
class _Suite:
    scratch: Path
    steps: int
    on_gpu: bool

    def _build_schedule(self, steps: int, workers: int = 0) -> TimingSchedule:
        if self.on_gpu:
            return TimingSchedule(max(steps, 1), workers, _SETUP_ITERATIONS)
        return TimingSchedule(max(steps, 1))

    def _write_scenes(self, size: tuple[int, int], image_count: int) -> Path:
        root = self.scratch / f"{size[1]}x{size[0]}"
        if not root.exists():
            # Large images are slow to generate.
            generated_count = min(image_count, 4 if size[1] <= 2048 else 1)
            write_scenes(root, generated_count, size=size)
            for subdirectory, index in product(
                ("images", "labels"), range(generated_count + 1, image_count + 1)
            ):
                (root / subdirectory / f"{index:05d}.png").hardlink_to(
                    root / subdirectory / "00001.png"
                )
        return root

    def build_step_jobs(
        self, backbone: str, norm: str, crop: int, batch: int, compiled: bool
    ) -> list[Job]:
        variants = ["reference", "advstyle", *(["advstyle, graphed"] if self.on_gpu else [])]
        if resolve_precision("auto", select_device()) != "fp32":
            variants.append("reference, bf16" if self.on_gpu else "advstyle, fp32")
        if compiled:
            variants.append("advstyle, uncompiled" if self.on_gpu else "advstyle, compiled")
        return [self.build_training_job(name, backbone, norm, crop, batch) for name in variants]

    def build_training_job(
        self, variant: str, backbone: str, norm: str, crop: int, batch: int
    ) -> Job:
        root = self._write_scenes((1052, 1914), 4)
        cfg = build_training_config(variant, backbone, norm, root, crop=crop, batch=batch)
        schedule = self._build_schedule(self.steps, count_default_workers())
        if self.on_gpu and variant in BASELINES:
            # Baseline steps are slow and have low variance. Prefetching only favors them.
            schedule = TimingSchedule(max(self.steps // 6, 1), setup=1)
        memory_gib = _IMAGE_GIB[backbone] * batch * (crop / 768) ** 2
        memory_gib *= 2 if variant in BASELINES else 1
        work = f"step, {backbone}{'' if norm == 'plain' else f' {norm}'}, {batch} x {crop} px"
        return Job(work, variant, cfg, schedule, memory_gib=memory_gib + 2)

    def build_test_jobs(self, backbone: str, *, large: bool) -> Iterator[Job]:
        size = (3456, 4608) if large else (1024, 2048)
        workers = count_default_workers() if self.on_gpu and not large else 0
        schedule = self._build_schedule(self.steps // 10 if large else self.steps, workers)
        root, checkpoint = (
            self._write_scenes(size, schedule.total),
            self.scratch / f"{backbone}.pth",
        )
        for variant in ("stock", "plain"):
            cfg = build_test_config(variant, backbone, root, schedule.total, workers)
            if not checkpoint.exists():
                torch.save(dict(state_dict=MODELS.build(cfg.model).state_dict()), checkpoint)
            work = f"evaluate, {backbone}, {size[1]}x{size[0]}"
            yield Job(work, variant, cfg, schedule, checkpoint, 16 if large else 4)

    def build_method_jobs(self) -> Iterator[Job]:
        schedule = self._build_schedule(4 * self.steps, count_default_workers())
        for path in sorted((get_config_directory() / "small").glob("*.py")):
            cfg = build_small_config(path.stem, self._write_scenes((288, 512), 4))
            yield Job("small benchmark", f"small/{path.stem}", cfg, schedule)

    def build_small_jobs(self) -> Iterator[Job]:
        from . import classification  # only these parts need MMPretrain

        scenes = self._write_scenes((288, 512), 4)
        configs = {
            "small/advstyle": build_small_config("advstyle", scenes),
            "small/dinov2": build_small_config("dinov2", scenes),
            "digits": classification.build_digits_config("advstyle", self.scratch),
            "pacs": classification.build_pacs_config(self.scratch),
        }
        schedule = self._build_schedule(2 * self.steps, count_default_workers())
        for name, cfg in configs.items():
            for variant, options in (("eager", {"model.compiled": False}), ("graphed", GRAPHED)):
                config = Config(cfg.to_dict())
                config.merge_from_dict(options)
                yield Job(name, variant, config, schedule, memory_gib=8 if name == "pacs" else 2)

    def build_digits_jobs(self) -> Iterator[Job]:
        from . import classification

        schedule = self._build_schedule(20 * self.steps)
        for variant in ("reference", "advstyle"):
            cfg = classification.build_digits_config(variant, self.scratch)
            yield Job("Digits, the pseudo-code", variant, cfg, schedule)

    def measure_loading(self, gtav: str | Path | None) -> Iterator[Measurement]:
        if gtav:
            source = dict(type="GTAV", data_root=str(gtav), split="all")
        else:
            source = dict(type="SegFolder", data_root=str(self._write_scenes((1052, 1914), 4)))
        sample_count = 60 if self.on_gpu else 120
        for variant, seconds in time_loading(
            source, self.scratch / "loading", sample_count
        ).items():
            yield Measurement(f"load, {'GTAV' if gtav else 'generated'} pair", variant, seconds)
