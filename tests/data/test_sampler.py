import itertools
import pickle

import numpy as np
import pytest
from support import save_image, write_sample

from mmseg_advstyle.data.multi_domain import MultiDomainDataset
from mmseg_advstyle.data.sampler import SourceSampler
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.centroids import compute_tile_centroids
from mmseg_advstyle.segmentation.datasets.folder import SegFolder

CLASSES = ["common", "rare", "absent"]


def list_seeded_indices(sampler, index_count):
    return [
        (int(index), index.seed, index.center) for index in itertools.islice(sampler, index_count)
    ]


@pytest.fixture
def root(tmp_path):
    for sample_id in range(30):
        label = np.zeros((16, 40), np.uint8)
        label[2:5, 20:23] = sample_id == 7
        write_sample(tmp_path / "data", f"{sample_id:02d}", label)
    return tmp_path / "data"


def test_compute_tile_centroids_uses_only_complete_tiles():
    label = np.full((12, 25), 255, np.uint8)
    label[2:5, 4:7], label[0, 12:19], label[11, 0], label[0, 24] = 1, 2, 3, 4
    assert compute_tile_centroids(label, 10) == [(1, 5, 3), (2, 15, 0)]
    assert [centroid[0] for centroid in compute_tile_centroids(label, None)] == [1, 2, 3, 4]


def test_source_sampler_gives_each_class_equal_count_per_epoch(root):
    sampler = SourceSampler(SegFolder(root, classes=CLASSES), class_uniform_ratio=0.5, seed=0)
    indices = list_seeded_indices(sampler, 60)
    for epoch in (indices[:30], indices[30:]):
        assert sum(index[0] == 7 and index[2] == (21, 3) for index in epoch) == 5  # 0.5 * 30 / 3
        assert len({index[0] for index in epoch if index[2] is None}) == 20
    assert indices[:30] != indices[30:] and len({index[1] for index in indices}) == 60


def test_source_sampler_center_reaches_crop_after_pickling(root):
    domains = {name: dict(type="SegFolder", data_root=root, classes=CLASSES) for name in "ab"}
    steps = [
        dict(type="LoadAnnotations"),
        dict(type="RandomScaleCrop", crop_size=6, scale_range=(1, 1)),
        dict(type="PackSegInputs"),
    ]
    dataset = MultiDomainDataset(domains, pipeline=steps)
    indices = [
        index
        for index in itertools.islice(SourceSampler(dataset, class_uniform_ratio=1, seed=0), 60)
        if index.center == (21, 3)
    ]
    samples = [dataset[pickle.loads(pickle.dumps(index))]["data_samples"] for index in indices]
    assert {sample.domain for sample in samples} == {"a", "b"}
    assert all(sample.gt_sem_seg.data.any() for sample in samples)


def test_source_sampler_ranks_and_skip_follow_one_sequence():
    expected = list_seeded_indices(SourceSampler(range(7), seed=1), 40)
    assert sorted(index[0] for index in expected[:7]) == list(range(7))
    second_rank = SourceSampler(range(7), seed=1)
    second_rank.rank, second_rank.world_size = 1, 2
    second_rank.skip(5)
    assert list_seeded_indices(second_rank, 15) == expected[11::2]
    assert list_seeded_indices(SourceSampler(range(7), seed=2), 40) != expected


def test_centroid_cache_is_invalidated_by_changed_label(root, monkeypatch):
    dataset = SegFolder(root, classes=CLASSES)
    expected_centroids = dataset.compute_class_centroids(None)
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "read_label", None)
        assert np.array_equal(dataset.compute_class_centroids(None), expected_centroids)
    save_image(root / "labels/00.png", np.full((16, 40), 2, np.uint8))
    assert dataset.compute_class_centroids(None)[0].tolist() == [2, 0, 19, 7]


@pytest.mark.parametrize("ratio", [0, 0.5])
def test_source_sampler_draws_each_domain_in_proportion_to_its_weight(root, ratio):
    shared = dict(type="SegFolder", data_root=root, classes=CLASSES)
    dataset = MultiDomainDataset(dict(large=shared, small=dict(shared, indices=2)))
    weights = dict(small=3, large=1)
    sampler = SourceSampler(dataset, class_uniform_ratio=ratio, weights=weights, seed=0)
    indices = list_seeded_indices(sampler, 320)
    assert sum(index >= 30 for index, _, _ in indices) == 240
    assert {index for index, _, _ in indices} > {30, 31}
    sampler.skip(50)
    assert list_seeded_indices(sampler, 20) == indices[50:70]
    with pytest.raises(InputError, match=r"weights\['small'\] must be a positive number"):
        SourceSampler(dataset, weights=dict(large=1, smal=3))
