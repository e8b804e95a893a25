"""An exported ONNX file as a segmentor, so that it shares all prediction code with PyTorch's."""

import json
import logging
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

import torch
from mmengine.config import Config
from mmengine.logging import print_log
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from ..core import formats
from ..core.config import use_default_scope
from ..core.config_text import format_config
from ..core.device import select_device
from ..data.images import ImageReader
from ..data.pipeline import get_step_type
from ..engine.protocols import get_dataset_config, get_evaluation_pipeline
from ..engine.stored_config import CONFIG_KEY, read_stored_config
from ..engine.task import load_task
from ..errors import InputError
from .graph_input import INPUT_NAME, GraphInput
from .segmentor import DGSegmentor

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession

OUTPUT_NAMES = ("logits", "classes")

_CUDA_PROVIDER = "CUDAExecutionProvider"


def check_onnx_packages(names: Sequence[str]) -> None:
    """Raise an ``InputError`` unless the packages ``names`` are installed."""
    missing_packages = [name for name in names if find_spec(name) is None]
    if "onnxruntime" in missing_packages and sys.version_info >= (3, 15):
        raise InputError(
            "ONNX needs onnxruntime, which has no build for Python 3.15. Use Python 3.14, or the "
            "weights.pth that `export --no-onnx` writes."
        )
    if missing_packages:
        raise InputError(f"ONNX needs more packages: pip install {' '.join(missing_packages)}")


def create_session(content: bytes, providers: Sequence[Any] = ()) -> "InferenceSession":
    """Load a serialized graph with PyTorch's thread count, on ``providers`` or else the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3  # errors only
    # Between runs, spinning threads would compete with those that decode and write files.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, [*providers, "CPUExecutionProvider"])


def build_metadata(model: DGSegmentor) -> dict[str, str]:
    """Return the metadata of the ONNX file of ``model``, which :class:`OnnxFile` reads."""
    head = dict(align_corners=model.align_corners)
    if model.out_channels == 1:
        head["threshold"] = model.decode_head.threshold
    settings = dict(model=dict(decode_head=head), test_pipeline=get_evaluation_pipeline(model.cfg))
    content = formats.ONNX_MODEL.add_version(**model.dataset_meta)
    return {
        **{key: json.dumps(value) for key, value in content.items()},
        CONFIG_KEY: format_config(settings),
    }


def resize_pipeline(steps: Sequence[Any], size: tuple[int, int]) -> list[Any]:
    """Return a test pipeline whose images have the width and height ``size``, without padding."""
    *steps, packing = (step for step in steps if get_step_type(step) not in ("Resize", "Pad"))
    return [*steps, dict(type="Resize", scale=size), packing]


class OnnxFile:
    """A file that ``export`` wrote.

    Raises:
        InputError: The file is missing, damaged or newer, or another program wrote it.
    """

    def __init__(self, path: str | Path) -> None:
        check_onnx_packages(["onnx", "onnxruntime"])
        import onnx

        self.path = Path(path).expanduser()
        if not self.path.is_file():
            raise InputError(f"There is no model at {self.path}. Check the path.")
        try:
            self.graph = onnx.load(self.path, "protobuf", load_external_data=False)
            self.metadata = {entry.key: entry.value for entry in self.graph.metadata_props}
            self.dataset_meta = {k: json.loads(self.metadata[k]) for k in ("classes", "palette")}
            version = int(self.metadata.get("format_version", 1))
            shapes = {
                value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
                for value in (*self.graph.graph.input, *self.graph.graph.output)
            }
            # A dynamic dimension is 0.
            _, self.channel_count, self.height, self.width = shapes[INPUT_NAME]
            self.logit_count = shapes[OUTPUT_NAMES[0]][1]
        except Exception as error:  # the file can have any content
            raise InputError(
                f"{self.path} is damaged, or `advstyle export` did not write it. "
                f"{formats.ONNX_MODEL.remedy}"
            ) from error
        formats.ONNX_MODEL.migrate(dict(format_version=version), self.path)

    def read_config(self) -> Config:
        """Return the stored test pipeline and head settings, or those that the graph implies."""
        text = self.metadata.get(CONFIG_KEY)
        if text is None and self.channel_count == 3 and self.logit_count > 1:
            message = f"{self.path} stores no test pipeline, so images keep their size."
            print_log(message, "current", logging.WARNING)
            steps = [dict(type="LoadImageFromFile"), dict(type="PackSegInputs")]
            text = format_config(dict(model={}, test_pipeline=steps))
        return read_stored_config(text, self.path)

    def build_model(self, cfg: Config, device: str | None) -> DGSegmentor:
        """Build a segmentor that runs the graph after the test pipeline of ``cfg``."""
        load_task("segmentation").check_config(cfg, "infer with ONNX")
        steps = get_evaluation_pipeline(cfg)
        if self.width:
            cfg.test_pipeline = resize_pipeline(steps, (self.width, self.height))
            get_dataset_config(cfg, "test").pop("pipeline", None)
        stored_head = cfg.model.get("decode_head")
        head = dict(
            type=_IdentityHead,
            in_channels=1,
            channels=1,
            loss_decode=[],
            num_classes=len(self.dataset_meta["classes"]),
            out_channels=self.logit_count,
            threshold=stored_head.get("threshold") if isinstance(stored_head, dict) else None,
            align_corners=isinstance(stored_head, dict) and stored_head.get("align_corners", False),
        )
        providers = _select_providers(device)
        try:
            head |= _remove_postprocessing(self.graph)
            session = create_session(self.graph.SerializeToString(), providers)
        except Exception as error:  # the runtime's errors share no base class
            raise InputError(
                f"onnxruntime cannot load {self.path} ({str(error)[:300]}). Export it again."
            ) from error
        graph_input = GraphInput(ImageReader.from_pipeline(steps), self.channel_count)
        with use_default_scope(cfg):
            model = DGSegmentor(
                data_preprocessor=dict(type="SegDataPreProcessor"),
                backbone=dict(type=lambda: OnnxNetwork(session, graph_input)),
                decode_head=head,
                test_cfg=dict(mode="whole"),
                precision="fp32",
                channels_last=False,
            )
        model.cfg, model.checkpoint_meta = cfg, dict(dataset_meta=self.dataset_meta)
        return model


class OnnxNetwork(nn.Module):
    """Maps a loader's pixels to the logits of ``session``."""

    def __init__(self, session: "InferenceSession", graph_input: GraphInput) -> None:
        super().__init__()
        self.session, self.graph_input = session, graph_input

    @override
    def forward(self, images: Tensor) -> tuple[Tensor]:
        if images.requires_grad:
            raise InputError("An ONNX model has no gradients. Give the .pth checkpoint instead.")
        # A fixed-size graph takes one image at a time.
        inputs = map(self.graph_input.build_inputs, images.split(1))
        outputs = [self.session.run(None, item)[0] for item in inputs]
        return (torch.cat(list(map(torch.from_numpy, outputs))).to(images.device),)


class _IdentityHead(BaseDecodeHead):
    @override
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0]


def _select_providers(device_name: str | None) -> list[Any]:
    import onnxruntime

    device = select_device(device_name)
    if device.type == "cuda" and _CUDA_PROVIDER in onnxruntime.get_available_providers():
        return [(_CUDA_PROVIDER, dict(device_id=device.index))]
    if device_name and device.type != "cpu":
        raise InputError(
            f"onnxruntime cannot use the device {device_name!r}. Use --device cpu, or install "
            "onnxruntime-gpu for CUDA."
        )
    return []


def _remove_postprocessing(graph: "ModelProto") -> dict[str, bool]:
    """Make the logits before the final upsampling the only output, and return the head's settings.

    The predictor upsamples and compares them in chunks, in less time and memory.
    """
    import onnx

    nodes, output_name, settings = list(graph.graph.node), OUTPUT_NAMES[0], {}
    (producer,) = (node for node in nodes if output_name in node.output)
    if producer.op_type == "Resize":
        output_name = producer.input[0]
        settings["align_corners"] = any(item.s == b"align_corners" for item in producer.attribute)
    required_values = {output_name}
    for index, node in reversed(list(enumerate(nodes))):
        if required_values.isdisjoint(node.output):
            del graph.graph.node[index]
        else:
            required_values.update(node.input)
    del graph.graph.output[:]
    graph.graph.output.append(onnx.helper.make_empty_tensor_value_info(output_name))
    return settings
