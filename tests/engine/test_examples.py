import base64
import io
import random

import numpy as np
import pytest
import torch
from PIL import Image

from mmseg_advstyle.engine.examples import Example, ExampleSelector, select_best_and_worst


def select_examples(examples):
    """Return the report's entries, and how many examples stored tensors at some time."""
    selector, stored_count = ExampleSelector(), 0
    for example in filter(selector.add_example, examples):
        example.store_tensors(torch.zeros(3, 2, 2, dtype=torch.uint8))
        stored_count += 1
    assert sum(bool(example.tensors) for example in examples) == 8
    for example in examples:
        example.encode_thumbnails(None)
    return select_best_and_worst(examples), stored_count


def test_example_selector_keeps_the_best_and_the_worst():
    scores = random.Random(0).sample(range(50), 50)
    entries, _ = select_examples([Example(str(score), float(score)) for score in scores])
    assert [entry["score"] for entry in entries] == [49, 48, 47, 2, 1, 0]
    assert [entry["end"] for entry in entries] == ["best"] * 3 + ["worst"] * 3


@pytest.mark.parametrize("level_count", [1, 2, 5])
def test_example_selector_breaks_ties_independently_of_order(level_count):
    def build_examples(indices):
        return [Example(f"{index:03d}", float(index % level_count)) for index in indices]

    entries, stored_count = select_examples(build_examples(range(200)))
    assert stored_count <= 20
    assert [entry["score"] for entry in entries] == [level_count - 1] * 3 + [0] * 3
    assert select_examples(build_examples(random.Random(0).sample(range(200), 200)))[0] == entries


def test_example_thumbnails_are_downsampled_rgb_images():
    example, blue = Example("a", 1.0), torch.tensor([255, 0, 0], dtype=torch.uint8)
    example.store_tensors(blue.view(3, 1, 1).expand(3, 700, 1400), target=torch.ones(400, 640))
    example.encode_thumbnails([(0, 0, 0), (10, 20, 30)])
    for name, color in dict(input=(0, 0, 255), target=(10, 20, 30)).items():
        image = Image.open(io.BytesIO(base64.b64decode(example.thumbnails[name].split(",")[1])))
        assert image.size == (320, 200)
        assert np.abs(np.asarray(image, int) - color).max() <= 2
