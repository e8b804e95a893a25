"""The public Python API: one function for each command. ``__all__`` defines what is public."""

from ..data.checks import DataCheckResult
from ..engine.task import ExportResult, InferenceResult
from ..reports.comparison import compare_runs
from ..segmentation.monitoring.monitor import SegmentationMonitor
from ..segmentation.monitoring.summary import MonitorResult
from ..segmentation.segmenter import Segmenter
from .adaptation import AdaptationResult, adapt
from .config import load_config
from .config_generation import generate_config
from .data_check import check_data
from .demos import run_demo
from .evaluation import test
from .exporting import export_model, export_onnx, export_weights
from .importing import import_robustnet
from .inference import run_inference
from .loading import load_model
from .monitoring import monitor
from .style_audit import audit
from .sweeping import SweepResult, SweepRow, run_sweep
from .training import train, train_each_source
from .visualization import plot_covariances, plot_styles, preview

__all__ = [
    "AdaptationResult",
    "DataCheckResult",
    "ExportResult",
    "InferenceResult",
    "MonitorResult",
    "SegmentationMonitor",
    "Segmenter",
    "SweepResult",
    "SweepRow",
    "adapt",
    "audit",
    "check_data",
    "compare_runs",
    "export_model",
    "export_onnx",
    "export_weights",
    "generate_config",
    "import_robustnet",
    "load_config",
    "load_model",
    "monitor",
    "plot_covariances",
    "plot_styles",
    "preview",
    "run_demo",
    "run_inference",
    "run_sweep",
    "test",
    "train",
    "train_each_source",
]
