"""Test-time augmentation for segmentors."""

from collections.abc import Sequence
from functools import reduce
from typing import override

import torch
from mmengine.model import BaseTTAModel
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample


@MODELS.register_module()
class AverageSegTTA(BaseTTAModel):
    """Averages the class probabilities of an image's views.

    MMSegmentation's ``SegTTAModel`` applies a second sigmoid to a one-channel head's output, which
    puts every pixel above the default threshold.
    """

    @override
    def merge_preds(
        self, data_samples_list: Sequence[Sequence[SegDataSample]]
    ) -> list[SegDataSample]:
        return [self._merge_views(views) for views in data_samples_list]

    def _merge_views(self, views: Sequence[SegDataSample]) -> SegDataSample:
        """Merge the views of one image into the data sample of its first view."""
        outputs = (view.seg_logits.data.float() for view in views)
        if self.module.out_channels == 1:  # `seg_logits` then contains probabilities
            scores = reduce(torch.add, outputs) / len(views)
            prediction = (scores > self.module.decode_head.threshold).long()
        else:
            scores = (
                reduce(torch.add, (logits.softmax(0) for logits in outputs)) / len(views)
            ).log_()
            prediction = scores.argmax(0, keepdim=True)
        merged = views[0]
        merged.seg_logits, merged.pred_sem_seg = PixelData(data=scores), PixelData(data=prediction)
        return merged
