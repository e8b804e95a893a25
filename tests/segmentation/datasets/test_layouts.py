"""Each public data set in its published layout."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from support import make_palette_image, make_random_image, save_image

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.acdc import ACDC
from mmseg_advstyle.segmentation.datasets.bdd100k import BDD100K
from mmseg_advstyle.segmentation.datasets.camvid import CamVid
from mmseg_advstyle.segmentation.datasets.cityscapes import Cityscapes, FoggyCityscapes
from mmseg_advstyle.segmentation.datasets.cityscapes_classes import PALETTE
from mmseg_advstyle.segmentation.datasets.dark_zurich import DarkZurich
from mmseg_advstyle.segmentation.datasets.gtav import GTAV, read_official_split
from mmseg_advstyle.segmentation.datasets.loveda import LoveDA
from mmseg_advstyle.segmentation.datasets.mapillary import Mapillary
from mmseg_advstyle.segmentation.datasets.split_lists import read_split_ids
from mmseg_advstyle.segmentation.datasets.synthia import Synthia
from mmseg_advstyle.segmentation.datasets.urbansyn import UrbanSyn

PIPELINE = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="PackSegInputs"),
]
ALL_TRAIN_IDS = [*range(19), 255]
CITYSCAPES_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33, 18]


def make_row(values):
    return np.array([values], np.uint8)


def write_pair(root, image, label, values):
    save_image(root / image, make_random_image(1, 20))
    save_image(root / label, values)


def load_label(dataset, index=0):
    return dataset[index]["data_samples"].gt_sem_seg.data.flatten().tolist()


def list_keys(dataset):
    return [dataset.get_data_info(index)["key"] for index in range(len(dataset))]


def get_summary(dataset):
    return dataset.metainfo["domains"][dataset.name]


def make_gtav_label():
    palette = np.zeros((35, 3))
    palette[CITYSCAPES_IDS] = [*PALETTE, (153, 153, 153)]  # the pole group has the pole's color
    return make_palette_image(make_row(CITYSCAPES_IDS), palette)


def test_gtav_splits_have_official_sizes():
    splits = [read_official_split(name) for name in ("train", "val", "test")]
    assert [len(split) for split in splits] == [12403, 6382, 6181]
    assert len(set.union(*splits)) == 24966


@pytest.mark.parametrize(
    "directories",
    [("images", "labels"), ("01_images/images", "01_labels/labels"), ("Images/x", "Labels/x")],
)
def test_gtav_reads_each_layout(tmp_path, directories):
    for name in ("00001", "00011", "00022"):  # train, test and val
        write_pair(
            tmp_path,
            f"{directories[0]}/{name}.png",
            f"{directories[1]}/{name}.png",
            make_gtav_label(),
        )
        save_image(tmp_path / directories[1] / f"{name}_labelTrainIds.png", make_row(ALL_TRAIN_IDS))
    dataset = GTAV(tmp_path, split="train", pipeline=PIPELINE)
    assert load_label(dataset) == ALL_TRAIN_IDS
    assert dataset[0]["data_samples"].sample_name == "00001"
    assert (get_summary(dataset)["found"], get_summary(dataset)["expected"]) == (1, 12403)
    assert get_summary(dataset)["labels_without_image"] == []
    assert len(GTAV(tmp_path, split="all")) == 3


def test_gtav_resizes_only_known_labels(tmp_path):
    for name in ("20801", "20900"):
        save_image(tmp_path / f"images/{name}.png", make_random_image(2, 40))
        save_image(tmp_path / f"labels/{name}.png", make_gtav_label())
    dataset = GTAV(tmp_path, split="all", pipeline=PIPELINE)
    assert load_label(dataset) == np.repeat(ALL_TRAIN_IDS, 2).tolist() * 2
    with pytest.raises(InputError, match=r"20900.png is 40x2, but .* is 20x1"):
        dataset[1]


def test_synthia_reads_ids_from_16_bit_red_channel(tmp_path):
    ids = [3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11, 22]
    root = tmp_path / "RAND_CITYSCAPES"
    save_image(root / "RGB/0000000.png", make_random_image(1, 20))
    (root / "GT/LABELS").mkdir(parents=True)
    bgr = np.array([[(0, 900 + i, raw_id) for i, raw_id in enumerate(ids)]], np.uint16)
    cv2.imwrite(str(root / "GT/LABELS/0000000.png"), bgr)
    assert load_label(Synthia(tmp_path, pipeline=PIPELINE)) == ALL_TRAIN_IDS


@pytest.mark.parametrize(
    "parents", [("", ""), ("leftImg8bit_trainvaltest/", "gtFine_trainvaltest/")]
)
def test_cityscapes_reads_each_layout(tmp_path, parents):
    for split in ("train", "val"):
        label = f"{parents[1]}gtFine/{split}/ulm/ulm_1_gtFine"
        image = f"{parents[0]}leftImg8bit/{split}/ulm/ulm_1_leftImg8bit.png"
        write_pair(tmp_path, image, f"{label}_labelIds.png", make_row(CITYSCAPES_IDS))
        for other_kind in ("color", "instanceIds", "labelTrainIds"):
            save_image(tmp_path / f"{label}_{other_kind}.png", make_row([0] * 20))
    dataset = Cityscapes(tmp_path, pipeline=PIPELINE)
    assert (len(dataset), load_label(dataset)) == (1, ALL_TRAIN_IDS)


@pytest.mark.parametrize(
    ("image", "label", "values"),
    [
        ("seg/images/val", "seg/labels/val/a_train_id.png", make_row(ALL_TRAIN_IDS)),
        (
            "bdd100k/images/10k/val",
            "bdd100k/labels/sem_seg/masks/val/a.png",
            make_row(ALL_TRAIN_IDS),
        ),
        ("images/10k/val", "seg/labels/val/a_train_id.png", make_row(ALL_TRAIN_IDS)),
        (
            "images/10k/val",
            "labels/sem_seg/colormaps/val/a.png",
            make_palette_image(make_row(ALL_TRAIN_IDS), PALETTE + [[0] * 3] * 237),
        ),
        ("images/10k/val", "labels/sem_seg/colormaps/val/a.png", make_row([*PALETTE, [0, 0, 0]])),
    ],
)
def test_bdd100k_reads_each_release(tmp_path, image, label, values):
    write_pair(tmp_path, f"{image}/a.jpg", label, values)
    unlabeled = save_image(tmp_path / image / "b.jpg", make_random_image())
    dataset = BDD100K(tmp_path, pipeline=PIPELINE)
    assert load_label(dataset) == ALL_TRAIN_IDS
    assert get_summary(dataset)["images_without_label"] == [str(unlabeled)]


@pytest.mark.parametrize("labels", ["labels", "v1.2/labels"])
@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_mapillary_reads_each_release(tmp_path, labels, mode):
    ids = [41, 2, 17, 6, 3, 47, 48, 50, 30, 29, 27, 19, 22, 55, 61, 54, 58, 57, 52, 7]
    colors = [[i, 3 * i, 200] for i in range(66)]
    (tmp_path / "config.json").write_text(json.dumps({"labels": [{"color": c} for c in colors]}))
    label = make_palette_image(make_row(ids), colors).convert(mode)
    write_pair(tmp_path, "validation/images/aB.jpg", f"validation/{labels}/aB.png", label)
    save_image(tmp_path / "validation/v2.0/labels/aB.png", make_row([100] * 20))
    assert load_label(Mapillary(tmp_path, pipeline=PIPELINE)) == ALL_TRAIN_IDS


@pytest.mark.parametrize(
    ("width", "output_width", "sky_fraction"), [(96, 1536, 0.0), (24, 768, 0.25)]
)
def test_mapillary_robustnet_protocol_resizes_and_crops(
    tmp_path, width, output_width, sky_fraction
):
    label = np.full((48, width), 13, np.uint8)
    label[:, : width // 4] = 27
    save_image(tmp_path / "validation/images/a.png", np.dstack([label] * 3))
    save_image(tmp_path / "validation/labels/a.png", label)
    dataset = Mapillary(tmp_path, protocol="robustnet", pipeline=PIPELINE)
    item = dataset[0]
    assert item["inputs"].shape == (3, 1536, output_width)
    sky = item["data_samples"].gt_sem_seg.data[0] == 10
    assert sky.float().mean() == sky_fraction
    assert ((item["inputs"][0] > 20) != sky).float().mean() < 0.005
    assert get_summary(dataset)["protocol"] == "robustnet"


def test_acdc_selects_condition(tmp_path):
    for name in ("fog/val/s/a", "night/val/s/b", "night/train/s/c"):
        write_pair(
            tmp_path,
            f"rgb_anon/{name}_rgb_anon.png",
            f"gt/{name}_gt_labelTrainIds.png",
            make_row(ALL_TRAIN_IDS),
        )
    save_image(tmp_path / "rgb_anon/fog/val_ref/s/a_rgb_ref_anon.png", make_random_image())
    assert len(ACDC(tmp_path)) == 2
    night = ACDC(tmp_path, condition="night", pipeline=PIPELINE)
    assert (len(night), get_summary(night)["expected"], load_label(night)) == (
        1,
        106,
        ALL_TRAIN_IDS,
    )


def test_dataset_with_invalid_root_describes_directory(tmp_path):
    with pytest.raises(InputError, match=r"data/gtav/images.*data/gtav is not a directory"):
        GTAV()
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match=r"leftImg8bit/val.* holds other/"):
        Cityscapes(tmp_path)
    (tmp_path / "images").mkdir()
    with pytest.raises(InputError, match="images is empty"):
        GTAV(tmp_path)


def test_gtav_unknown_id_names_file(tmp_path):
    write_pair(tmp_path, "images/00001.png", "labels/00001.png", Image.new("L", (20, 1), 35))
    with pytest.raises(InputError, match=r"labels/00001\.png contains the unknown label id 35"):
        GTAV(tmp_path, split="train", pipeline=PIPELINE)[0]


def test_synthia_has_robustnets_splits(tmp_path):
    label = np.zeros((1, 20, 3), np.uint16)
    (tmp_path / "GT/LABELS").mkdir(parents=True)
    for index in range(5):  # RobustNet validates on 0, 3 and 4
        save_image(tmp_path / f"RGB/{index:07d}.png", make_random_image(1, 20))
        cv2.imwrite(str(tmp_path / f"GT/LABELS/{index:07d}.png"), label)
    for split, expected_ids in dict(train=[1, 2], val=[0, 3, 4]).items():
        assert list_keys(Synthia(tmp_path, split=split)) == [f"{i:07d}" for i in expected_ids]
        assert len(read_split_ids("synthia", split, range(9400), ["val"])) == Synthia.SIZES[split]


def test_dark_zurich_skips_reference_views(tmp_path):
    root, name = tmp_path / "Dark_Zurich_val_anon", "GOPR0356/GOPR0356_frame_000321"
    label = f"gt/val/night/{name}_gt_labelTrainIds.png"
    write_pair(root, f"rgb_anon/val/night/{name}_rgb_anon.png", label, make_row(ALL_TRAIN_IDS))
    save_image(root / f"gt/val/night/{name}_gt_labelIds.png", make_row(CITYSCAPES_IDS))
    save_image(root / f"rgb_anon/val_ref/day/{name}_ref_rgb_anon.png", make_random_image())
    dataset = DarkZurich(tmp_path, pipeline=PIPELINE)
    assert (len(dataset), load_label(dataset)) == (1, ALL_TRAIN_IDS)
    assert not get_summary(dataset)["images_without_label"]


def test_foggy_cityscapes_selects_one_density(tmp_path):
    for beta in (0.005, 0.01, 0.02):
        image = f"leftImg8bit_foggy/val/ulm/a_leftImg8bit_foggy_beta_{beta}.png"
        label = "gtFine/val/ulm/a_gtFine_labelIds.png"
        write_pair(tmp_path, image, label, make_row(CITYSCAPES_IDS))
    for settings, ending in (({}, "0.02.png"), (dict(beta=0.005), "0.005.png")):
        dataset = FoggyCityscapes(tmp_path, pipeline=PIPELINE, **settings)
        assert (len(dataset), load_label(dataset)) == (1, ALL_TRAIN_IDS)
        assert dataset.get_data_info(0)["img_path"].endswith(ending)


def test_urbansyn_pairs_prefixed_names_and_ignores_19(tmp_path):
    label = np.dstack([make_row(range(20))] * 3)
    write_pair(tmp_path, "rgb/rgb_0001.png", "ss/ss_0001.png", label)
    assert load_label(UrbanSyn(tmp_path, pipeline=PIPELINE)) == ALL_TRAIN_IDS


def test_loveda_selects_region_and_ignores_0(tmp_path):
    for index, parent in enumerate(("Val/Urban", "Val/Rural", "Train/Train/Urban")):
        paths = (f"{parent}/{kind}_png/{index}.png" for kind in ("images", "masks"))
        write_pair(tmp_path, *paths, make_row([*range(8), *[1] * 12]))
    rural = LoveDA(tmp_path, region="rural", pipeline=PIPELINE)
    assert (list_keys(rural), load_label(rural)[:8]) == (["1"], [255, *range(7)])
    assert rural.metainfo["classes"][1] == "building"
    assert list_keys(LoveDA(tmp_path)) == ["0", "1"]
    assert list_keys(LoveDA(tmp_path, split="train", region="urban")) == ["2"]


def test_camvid_splits_the_original_download_by_name(tmp_path):
    names = dict(
        train=["0001TP_008520", "0006R0_f00930", "0016E5_07920", "0016E5_08190"],
        val=["0016E5_07959", "0016E5_08159"],
        test=["0001TP_008550", "Seq05VD_f02610"],
    )
    label = np.zeros((40, 40, 3), np.uint8)
    # Road, a lane marking, a bus, a wall, a stray color, and then void.
    label[0, :5] = (128, 64, 128), (128, 0, 192), (192, 128, 192), (64, 192, 0), (26, 26, 26)
    for name in (name for split_names in names.values() for name in split_names):
        save_image(tmp_path / f"701_StillsRaw_full/{name}.png", make_random_image(40, 40))
        save_image(tmp_path / f"{name}_L.png", label)
    for split, split_names in names.items():
        assert list_keys(CamVid(tmp_path, split=split)) == [name.lower() for name in split_names]
    dusk = CamVid(tmp_path, condition="dusk", pipeline=PIPELINE)
    assert (list_keys(dusk), load_label(dusk)[:6]) == (["0001tp_008550"], [0, 0, 13, 2, 255, 255])
    label[1] = 26
    save_image(tmp_path / "0001TP_008550_L.png", label)
    with pytest.raises(InputError, match="unknown"):
        dusk[0]


def test_camvid_reads_segnets_copy_and_scores_11_classes(tmp_path):
    paths = (f"CamVid/{directory}/Seq05VD_f00000.png" for directory in ("test", "testannot"))
    write_pair(tmp_path, *paths, make_row([*range(12), *[0] * 8]))
    dataset = CamVid(tmp_path, pipeline=PIPELINE)
    assert load_label(dataset)[:12] == [10, 2, 5, 0, 1, 8, 7, 4, 13, 11, 12, 255]
    assert len(get_summary(dataset)["score_classes"]) == 11
