import torch
from mmseg.models.decode_heads import Mask2FormerHead
from support import build_tiny_segmentor, make_images
from torch import nn

from mmseg_advstyle.segmentation.segmentor import DGSegmentor


class FixedScoreHead(Mask2FormerHead):
    """Replaces MMSegmentation's head, whose constructor needs MMDetection."""

    def __init__(self):
        nn.Module.__init__(self)

    def predict(self, features, metainfo, test_cfg):
        return torch.tensor([0.6, 0.15, 0.0]).view(1, 3, 1, 1)


def test_objective_of_a_stock_mask_head_normalizes_its_scores():
    network = build_tiny_segmentor(**{"model.augmenter": None}).inner
    network.decode_head = FixedScoreHead()
    losses = DGSegmentor(network).compute_per_image_losses(make_images(1), torch.ones(1, 4, 4))
    torch.testing.assert_close(losses, -torch.tensor([0.15 / 0.75]).log())
