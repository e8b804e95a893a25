import itertools

import numpy as np
import pytest
import torch
from mmengine.dataset import DefaultSampler
from mmengine.runner import Runner

from mmseg_advstyle.data.centroids import collect_class_centroids
from mmseg_advstyle.data.sampler import SourceSampler
from mmseg_advstyle.data.seeded_loading import add_sample_seeds
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.synthetic import CLASSES

PIPELINE = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomCrop", crop_size=(16, 16)),
    dict(type="PackSegInputs"),
]


@pytest.fixture
def datasets(config):
    def build_native_config(name):
        root = str(config.parent / name)
        return dict(type="SegFolder", data_root=root, classes=CLASSES, pipeline=PIPELINE)

    stock = dict(
        type="BaseSegDataset",
        data_root=str(config.parent / "noon"),
        data_prefix=dict(img_path="images", seg_map_path="labels"),
        img_suffix=".png",
        metainfo=dict(classes=CLASSES),
        pipeline=PIPELINE,
    )
    repeat = dict(type="RepeatDataset", dataset=build_native_config("night"), times=2)
    return dict(
        stock=stock,
        repeat=repeat,
        concat=dict(type="ConcatDataset", datasets=[build_native_config("noon"), repeat, stock]),
        stock_concat=dict(type="ConcatDataset", datasets=[stock, stock]),
        balanced=dict(
            type="ClassBalancedDataset", dataset=build_native_config("noon"), oversample_thr=2
        ),
    )


def build_loader(dataset, sampler="SourceSampler", **settings):
    config = dict(dataset=dataset, sampler=dict(type=sampler), batch_size=1, **settings)
    return Runner.build_dataloader(add_sample_seeds(config), seed=3)


def load_images(loader, count):
    return torch.stack([batch["inputs"][0] for batch in itertools.islice(loader, count)])


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        ("stock", "SourceSampler"),
        ("stock", "DefaultSampler"),
        ("repeat", "InfiniteSampler"),
        ("concat", "SourceSampler"),
        ("stock_concat", "SourceSampler"),
        ("balanced", "SourceSampler"),
    ],
)
def test_seeded_loader_is_independent_of_workers_and_resuming(datasets, name, sampler):
    expected = load_images(build_loader(datasets[name], sampler), 16)
    resumed = build_loader(datasets[name], sampler, num_workers=2, multiprocessing_context="fork")
    resumed.sampler.skip(9)
    assert torch.equal(load_images(resumed, 7), expected[9:])
    assert len(expected.unique(dim=0)) > 12  # a repeated image gets another crop


def test_seeded_sampler_keeps_stock_order(datasets):
    loader = build_loader(datasets["stock"], "DefaultSampler")
    stock = DefaultSampler(loader.dataset, seed=3)
    expected = list(stock)
    stock.set_epoch(1)
    assert list(itertools.islice(loader.sampler, 14)) == expected + list(stock)


@pytest.mark.parametrize("sampler_type", ["SourceSampler", "DefaultSampler", "InfiniteSampler"])
def test_sampler_skip_applies_to_one_iterator(datasets, sampler_type):
    sampler = build_loader(datasets["stock"], sampler_type).sampler
    expected = list(itertools.islice(sampler, 8))
    sampler.skip(3)
    assert list(itertools.islice(sampler, 5)) == expected[3:]
    assert list(itertools.islice(sampler, 8)) == expected


def test_concat_dataset_reports_every_domain(datasets):
    dataset = build_loader(datasets["concat"]).dataset
    counts = {name: summary["found"] for name, summary in dataset.metainfo["domains"].items()}
    assert counts == {"SegFolder_1": 7, "SegFolder_2": 3, "BaseSegDataset_3": 7}
    assert len(dataset) == 20


@pytest.mark.parametrize("name", ["repeat", "balanced"])
def test_collect_class_centroids_follows_wrapper_indices(datasets, name):
    wrapper = build_loader(datasets[name]).dataset
    table = collect_class_centroids(wrapper, None)
    assert len(wrapper) > len(wrapper.dataset.dataset)
    for index in range(len(wrapper)):
        label = wrapper.dataset.dataset.read_label(wrapper.get_data_info(index))
        assert set(table[table[:, 1] == index, 0]) == set(np.unique(label)) - {255}


def test_add_sample_seeds_rejects_batch_sampler(datasets):
    with pytest.raises(InputError, match="batch_sampler"):
        build_loader(datasets["stock"], batch_sampler=dict(type="BatchSampler"))


def test_source_sampler_divides_total_batch_among_uneven_ranks():
    def list_indices(rank, world_size, count, skipped=0):
        sampler = SourceSampler(range(50), seed=1)
        sampler.rank, sampler.world_size, sampler.total_batch = rank, world_size, 5
        sampler.skip(skipped)
        return list(itertools.islice(sampler, count))

    second_batch = list_indices(0, 1, 10)[5:]
    assert list_indices(0, 2, 3, skipped=3) == second_batch[::2]
    assert list_indices(1, 2, 2, skipped=2) == second_batch[1::2]
