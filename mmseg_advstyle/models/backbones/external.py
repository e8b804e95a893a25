"""Complete networks from other libraries, as the backbone of a head without parameters."""

import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, override

from mmseg.registry import MODELS
from torch import Tensor, nn

from ...core.environment import import_optional
from ...core.validation import check_range
from ...errors import InputError
from ...ops.resizing import resize_to_multiple
from .pretrained import PretrainedBackbone


class NetworkAdapter(PretrainedBackbone):
    """Returns the logits of a network as its only feature map, for a ``LogitsHead``.

    Args:
        build_network: Builds the network with random weights. It may return logits
            (B, classes, h, w), a tuple that starts with them, or a dict with ``out`` or ``logits``.
        size_divisor: The image is resized so that its sides are multiples of this.
        init_cfg: With ``dict(type='Factory', **arguments)``, the initial weights are those of
            ``build_network(**arguments)``. ``dict(type='Pretrained', checkpoint=...)`` loads a
            state dict of the network. Only a new training run reads either.
    """

    def __init__(
        self,
        build_network: Callable[..., nn.Module],
        size_divisor: int,
        init_cfg: dict[str, Any] | None,
    ) -> None:
        super().__init__(init_cfg)
        check_range(type(self).__name__, "size_divisor", size_divisor, 1)
        self.build_network, self.size_divisor = build_network, size_divisor
        self.network: Any = build_network()

    @override
    def init_weights(self) -> None:
        arguments = dict(self.init_cfg or {})
        if arguments.pop("type", None) == "Factory":
            self.network.load_state_dict(self.build_network(**arguments).state_dict())
        elif self.init_cfg:
            super().init_weights()
        self._is_init = True

    @override
    def map_pretrained_key(self, key: str) -> str:
        return f"network.{key}"

    @override
    def forward(self, images: Tensor) -> tuple[object]:
        output = self.network(resize_to_multiple(images, self.size_divisor))
        if isinstance(output, Mapping):
            return (output.get("out", output.get("logits")),)
        return (output[0] if isinstance(output, tuple | list) else output,)


@MODELS.register_module()
class ExternalNetwork(NetworkAdapter):
    """Any ``nn.Module`` that maps images to logits.

    Args:
        factory: The import path of a class or function that builds it.
        size_divisor: See :class:`NetworkAdapter`.
        init_cfg: See :class:`NetworkAdapter`.
        **kwargs: For ``factory``.
    """

    def __init__(
        self,
        factory: str,
        *,
        size_divisor: int = 1,
        init_cfg: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            build_network = pkgutil.resolve_name(factory)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"ExternalNetwork: cannot import factory={factory!r} ({error}). Install its "
                "package, or list your module in custom_imports."
            ) from error
        super().__init__(partial(build_network, **kwargs), size_divisor, init_cfg)


@MODELS.register_module()
class SMPNetwork(NetworkAdapter):
    """A network of segmentation_models_pytorch, which takes images of any size.

    Args:
        arch: The decoder, such as ``unet`` or ``deeplabv3plus``.
        init_cfg: ``dict(type='Factory', encoder_weights='imagenet')``.
        **kwargs: For ``create_model``, such as ``encoder_name`` and ``classes``.
    """

    def __init__(self, arch: str, *, init_cfg: dict[str, Any] | None = None, **kwargs: Any) -> None:
        if (weights := kwargs.pop("encoder_weights", None)) is not None:
            raise InputError(
                "SMPNetwork: encoder_weights would be downloaded whenever a checkpoint is loaded. "
                f"Move it to init_cfg=dict(type='Factory', encoder_weights={weights!r})."
            )
        smp = import_optional("segmentation_models_pytorch", "SMPNetwork")
        build_network = partial(smp.create_model, arch, encoder_weights=None, **kwargs)
        super().__init__(build_network, 1, init_cfg)
        if self.network.requires_divisible_input_shape:
            self.size_divisor = self.network.encoder.output_stride
