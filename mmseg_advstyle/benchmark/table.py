"""Measurements, and their table."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
import torch
from tabulate import tabulate

from ..core.device import resolve_precision, select_device

# The baseline variants of each variant.
_BASELINES = {
    "advstyle": ["reference", "reference, bf16"],
    "advstyle, fp32": ["reference"],
    "advstyle, compiled": ["reference"],
    "advstyle, uncompiled": ["reference", "reference, bf16"],
    "advstyle, graphed": ["reference", "reference, bf16"],
    "graphed": ["eager"],
    "plain": ["stock"],
    "economy": ["plain"],
    "infer, directory": ["network alone"],
    "infer, video": ["network alone"],
    "stock": ["decoding alone"],
    "advstyle loader": ["decoding alone"],
    "advstyle loader, cached": ["stock"],
    "advstyle loader, cached, device transforms": ["advstyle loader, cached"],
}


@dataclass
class Measurement:
    """The timings of one ``variant`` of the workload named ``work``."""

    work: str
    variant: str
    seconds: list[float]
    peak_bytes: list[int] = field(default_factory=list)
    """The peak memory after each iteration, including the warm-up."""


def describe_hardware() -> str:
    """Return a one-line description of the hardware and its default precision."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    description = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")),
        platform.machine(),
    )
    description = f"{description}, {torch.get_num_threads()} thread(s)"
    if select_device().type == "cuda":
        description = f"{torch.cuda.get_device_name()}; {description}"
    precision = resolve_precision("auto", select_device())
    return f"{description}; PyTorch {torch.__version__}; default precision {precision}"


def format_table(measurements: Sequence[Measurement]) -> str:
    """Return medians, quartiles and peak memory, with ratios to the baselines of the same run."""
    measurements_by_key = {
        (measurement.work, measurement.variant): measurement for measurement in measurements
    }
    rows = []
    for measurement in sorted(measurements, key=lambda measurement: measurement.work):
        q1_ms, median_ms, q3_ms = 1000 * np.percentile(measurement.seconds, [25, 50, 75])
        decimal_places = 1 if median_ms < 100 else 0
        quartiles = f"{q1_ms:.{decimal_places}f} to {q3_ms:.{decimal_places}f}"
        row = [measurement.work, measurement.variant, f"{median_ms:.{decimal_places}f}", quartiles]
        row += [
            str(len(measurement.seconds)),
            f"{max(measurement.peak_bytes) / 2**20:.0f}" if measurement.peak_bytes else "",
        ]
        comparisons = []
        for baseline_name in _BASELINES.get(measurement.variant, ["small/baseline"]):
            if (
                baseline := measurements_by_key.get((measurement.work, baseline_name), measurement)
            ) is not measurement:
                time_ratio = median(measurement.seconds) / median(baseline.seconds)
                memory_ratio = (
                    f"{max(measurement.peak_bytes) / max(baseline.peak_bytes):.2f}"
                    if measurement.peak_bytes
                    else ""
                )
                comparisons.append(
                    [baseline_name, f"{time_ratio:.2f}", f"{1 / time_ratio:.2f}", memory_ratio]
                )
        rows += [row + comparison for comparison in comparisons or [[""] * 4]]
    header = ["work", "variant", "median ms", "quartiles", "n", "peak MiB"]
    header += ["against", "time", "speed", "memory"]
    return f"{describe_hardware()}\n\n{tabulate(rows, header, 'github', disable_numparse=True)}\n"
