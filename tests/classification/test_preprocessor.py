import pytest
import torch
import torchvision.transforms.functional as TF
from torch.testing import assert_close
from torchvision.transforms import RandomResizedCrop

from mmseg_advstyle.classification import BatchPreprocessor
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.ops import color
from mmseg_advstyle.ops.geometry import crop_and_resize, sample_crop_boxes


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_color_adjustments_match_torchvision(name):
    images = torch.rand(3, 3, 9, 9)
    images[:, :, 0] = images[:, :1, 0]  # gray pixels have no hue
    factors = torch.tensor([-0.4, 0.05, 0.3] if name == "hue" else [0.6, 1.1, 1.4])
    expected = [getattr(TF, f"adjust_{name}")(x, float(f)) for x, f in zip(images, factors)]
    result = getattr(color, f"adjust_{name}")(images, factors.view(3, 1, 1, 1))
    assert_close(result, torch.stack(expected), atol=2e-4, rtol=0)


def test_random_crop_matches_torchvision():
    image = torch.rand(1, 3, 20, 40)
    result = crop_and_resize(image, torch.tensor([[4 / 40, 1 / 20, 32 / 40, 17 / 20]]))
    expected = TF.resized_crop(image, 1, 4, 17, 32, [20, 40], antialias=False)
    assert_close(result[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-4, rtol=0)

    square, ratios = torch.empty(1, 1000, 1000), (3 / 4, 4 / 3)
    expected = [RandomResizedCrop.get_params(square, (0.8, 1), ratios) for _ in range(600)]
    expected = torch.tensor(expected)[:, [1, 0, 3, 2]] / 1000
    actual = sample_crop_boxes(4000, (0.8, 1), "cpu")
    assert (actual[:, :2] + actual[:, 2:]).max() <= 1
    assert_close(torch.std_mean(actual, 0), torch.std_mean(expected, 0), atol=0.006, rtol=0)


def test_batch_preprocessor_augments_only_training_batches():
    preprocessor = BatchPreprocessor(to_rgb=True, grayscale_prob=1.0, mirror=True)
    bgr = torch.randint(256, (2, 3, 4, 4)).byte()
    data = dict(inputs=bgr, data_samples=torch.tensor([3, 5]))
    assert_close(preprocessor(data, False)["inputs"], bgr.flip(1).float())
    images, labels = preprocessor(data, True).values()
    assert labels.tolist() == [3, 5, 3, 5] and torch.equal(images[2:], images[:2].flip(3))
    assert_close(images[:2], TF.rgb_to_grayscale(bgr.flip(1).float(), 3), atol=0.05, rtol=0)


def test_batch_preprocessor_names_an_argument_out_of_range():
    with pytest.raises(InputError, match=r"hue must be in \[0, 0.5\], got 0.7"):
        BatchPreprocessor(hue=0.7)
