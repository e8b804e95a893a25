import pytest
import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from support import ISW, build_tiny_segmentor, make_data_samples, make_images, make_labels

from mmseg_advstyle.models import row_tiling
from mmseg_advstyle.ops.metrics import compute_confusion_matrix
from mmseg_advstyle.segmentation import predictor as predictor_module
from mmseg_advstyle.segmentation.predictor import SegmentationPredictor

SLIDING_WINDOW = {"model.test_cfg": dict(mode="slide", crop_size=(32, 32), stride=(16, 16))}
PADDING = {"model.data_preprocessor.test_cfg": dict(size_divisor=32)}
ONE_CHANNEL = {
    "model.auxiliary_head": None,
    "model.decode_head": dict(
        _delete_=True,
        type="FCNHead",
        in_channels=8,
        in_index=0,
        channels=4,
        num_classes=2,
        out_channels=1,
        threshold=0.4,
    ),
}


def build_calibrated_segmentor(**overrides):
    model = build_tiny_segmentor(**overrides).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1.0
    model(make_images(2, (50, 61)), mode="tensor")
    return model.eval()


def make_batch(*sizes):
    generator = torch.Generator().manual_seed(0)
    return dict(
        inputs=[torch.randint(256, (3, *size), generator=generator).byte() for size in sizes],
        data_samples=[make_data_samples(make_labels(1, size))[0] for size in sizes],
    )


@pytest.mark.parametrize(
    "overrides",
    [{}, ISW, SLIDING_WINDOW, PADDING],
    ids=["default", "instance norm", "sliding window", "padding"],
)
def test_predict_batch_matches_mmsegmentation(overrides, monkeypatch):
    monkeypatch.setattr(row_tiling, "_CPU_TILE_PIXELS", 30)
    model, sizes = build_calibrated_segmentor(**overrides), [(50, 61), (40, 33)]
    state_dict = {key: value.clone() for key, value in model.state_dict().items()}
    samples = SegmentationPredictor(model).predict_batch(make_batch(*sizes))
    model.decode_head.fuse_upsampling = False
    for actual, expected in zip(samples, model.test_step(make_batch(*sizes)), strict=True):
        assert len(expected.pred_sem_seg.data.unique()) > 1
        assert (actual.pred_sem_seg.data != expected.pred_sem_seg.data).float().mean() < 1e-3
        assert torch.equal(actual.gt_sem_seg.data, expected.gt_sem_seg.data)
    torch.testing.assert_close(model.state_dict(), state_dict, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "metainfo", "expected_size"),
    [
        ({}, {}, (13, 16)),
        (SLIDING_WINDOW, {}, (50, 61)),
        (PADDING, dict(flip=True, flip_direction="horizontal", ori_shape=(70, 90)), (50, 61)),
        (ONE_CHANNEL, {}, (13, 16)),
    ],
    ids=["default", "sliding window", "padded, flipped and resized", "one channel"],
)
def test_predict_logits_and_confidence_match_mmsegmentation(overrides, metainfo, expected_size):
    model, batch = build_calibrated_segmentor(**overrides), make_batch((50, 61))
    batch["data_samples"][0].set_metainfo(metainfo)
    predictor = SegmentationPredictor(model)
    (logits,), ((classes, confidence),) = (
        predictor.predict_logits(batch),
        predictor.predict_confidence(batch),
    )
    (sample,) = model.test_step(batch)
    scores = sample.seg_logits.data
    expected = scores.softmax(0) if len(scores) > 1 else torch.cat([1 - scores, scores])
    assert logits.shape[1:] == expected_size
    upsampled = F.interpolate(logits[None], classes.shape, None, "bilinear", model.align_corners)
    torch.testing.assert_close(upsampled[0].softmax(0), expected, atol=1e-4, rtol=0)
    assert (classes != sample.pred_sem_seg.data[0]).float().mean() < 1e-3
    assert (confidence - 255 * expected.gather(0, classes[None].long())).abs().max() < 0.51


def test_predict_logits_joins_tiles_at_a_quarter_of_the_size(monkeypatch):
    monkeypatch.setattr(predictor_module, "_TILE_SIZE", 16)
    monkeypatch.setattr(predictor_module, "_TILE_MARGIN", 4)
    predictor, batch = SegmentationPredictor(build_tiny_segmentor().eval()), make_batch((50, 35))
    predictor._compute_logits = lambda inputs, _: list(F.max_pool2d(inputs, 7, 4, 3))
    (expected,) = predictor.predict_logits(batch)
    predictor.max_whole_pixels = 100
    assert torch.equal(predictor.predict_logits(batch)[0], expected)


class LocalPredictor(SegmentationPredictor):
    """Predicts from a 5 x 5 window, and records the size of each input."""

    def __call__(self, inputs, data_samples):
        self.sizes.append(inputs.shape[2:])
        mask = F.max_pool2d(inputs, 5, 1, 2).argmax(1)
        data_samples[0].pred_sem_seg = PixelData(data=mask)
        return data_samples


@pytest.mark.parametrize(("scale", "flip"), [(1, False), (2, False), (1, True)])
def test_predict_batch_tiles_large_images_without_seams(scale, flip, monkeypatch):
    monkeypatch.setattr(predictor_module, "_TILE_SIZE", 16)
    monkeypatch.setattr(predictor_module, "_TILE_MARGIN", 2)
    predictor = LocalPredictor(build_tiny_segmentor().eval())
    predictor.sizes, batch = [], make_batch((50, 35))
    expected = predictor.predict_batch(batch)[0].pred_sem_seg.data
    expected = expected.repeat_interleave(scale, 1).repeat_interleave(scale, 2)

    predictor.sizes, predictor.max_whole_pixels = [], 50 * 35 * scale - 1
    metainfo = dict(ori_shape=expected.shape[1:], flip=flip, flip_direction="horizontal")
    batch["data_samples"][0].set_metainfo(metainfo)
    actual = predictor.predict_batch(batch)[0].pred_sem_seg.data
    assert torch.equal(actual.long(), expected.flip(2) if flip else expected)
    assert max(map(max, predictor.sizes)) == 20


@pytest.mark.gpu
def test_predict_batch_does_not_synchronize_with_the_gpu():
    predictor = SegmentationPredictor(build_tiny_segmentor().cuda().eval())
    predictor.predict_batch(make_batch((50, 61)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        (sample,) = predictor.predict_batch(make_batch((50, 61)))
        masks = sample.gt_sem_seg.data, sample.pred_sem_seg.data
        confusion = compute_confusion_matrix(*masks, 6, 255)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert confusion.sum() == 49 * 61
