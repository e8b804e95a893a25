import pytest
import torch
from mmseg.models import SegDataPreProcessor

from mmseg_advstyle.core.structures import Normalization, TrainingBatch


@pytest.mark.parametrize(("clean_count", "rows"), [(3, [0, 1, 2, 1, 2]), (1, [0, 1, 2])])
def test_training_batch_copies_last_labels_to_augmented_images(clean_count, rows):
    values = torch.arange(3)
    batch = TrainingBatch(values, values, 0, values, dict(task=values), [0, 1, 2])
    batch = batch.append_augmented(torch.tensor([8, 9]), clean_count)
    assert batch.images.tolist() == [*range(clean_count), 8, 9]
    assert (batch.clean_count, batch.augmented_count, batch.data_samples) == (clean_count, 2, rows)
    for tensor in (batch.targets, batch.loss_weights, batch.auxiliary_targets["task"]):
        assert tensor.tolist() == rows


@pytest.mark.parametrize("arguments", [{}, dict(mean=[1, 2, 3], std=[4, 5, 6], bgr_to_rgb=True)])
def test_normalization_inverts_the_preprocessor(arguments):
    preprocessor, pixels = SegDataPreProcessor(**arguments), torch.randint(256, (2, 3, 4, 5))
    images = preprocessor(dict(inputs=list(pixels.byte())))["inputs"]
    normalization = Normalization.from_preprocessor(preprocessor)
    assert normalization.to_bgr_arrays(images).tolist() == pixels.permute(0, 2, 3, 1).tolist()
    torch.testing.assert_close(normalization.normalize(normalization.denormalize(images)), images)
    assert normalization.to_augmenter_arguments()["std"] == arguments.get("std", [1])
