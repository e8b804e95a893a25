import pytest
import torch
from mmseg.evaluation import IoUMetric
from support import make_labels

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.metric import MultiDomainIoU

CLASSES = list("abcdefgh")


def make_sample(domain, target, prediction):
    target, prediction = (torch.as_tensor(mask).view(1, 1, -1) for mask in (target, prediction))
    return dict(
        domain=domain,
        img_path="the/other/domain.png",
        seg_map_path="label.png",
        gt_sem_seg=dict(data=target),
        pred_sem_seg=dict(data=prediction),
    )


def evaluate_samples(metric, samples, **summary):
    metric.dataset_meta = dict(classes=CLASSES, domains=dict(x=summary))
    metric.process({}, samples)
    return metric.evaluate(len(samples))


def test_multi_domain_iou_matches_mmsegmentation_for_each_target():
    target = make_labels(5)  # the seventh class is only predicted, and the eighth never occurs
    prediction = torch.where(
        torch.rand(target.shape) < 0.6, target % 255, torch.randint(7, target.shape)
    )
    samples = [make_sample(domain, *masks) for domain, *masks in zip("xyxyy", target, prediction)]
    scores = evaluate_samples(MultiDomainIoU(), samples)
    for name in "xy":
        expected = evaluate_samples(
            IoUMetric(), [sample for sample in samples if sample["domain"] == name]
        )["mIoU"]
        assert scores[f"{name}/mIoU"] == pytest.approx(expected, abs=0.0051)
    assert scores["mean/mIoU"] == pytest.approx((scores["x/mIoU"] + scores["y/mIoU"]) / 2)


def test_multi_domain_iou_counts_false_positives_on_unscored_classes():
    metric = MultiDomainIoU()
    scores = evaluate_samples(
        metric,
        [make_sample("x", [0, 0, 1, 2, 255], [0, 0, 1, 0, 1])],
        score_classes=["a", "b", "d"],
    )
    assert metric.targets["x"]["iou"] == {"a": pytest.approx(200 / 3), "b": 100, "d": None}
    assert scores["x/mIoU"] == pytest.approx((200 / 3 + 100) / 2)


def test_multi_domain_iou_merges_targets_and_predictions():
    merges, metric = {"b": "a"}, MultiDomainIoU()
    summary = dict(merge_classes=merges, score_classes=["a", "c"])
    evaluate_samples(metric, [make_sample("x", [0, 1, 2, 2], [1, 0, 2, 1])], **summary)
    assert metric.targets["x"]["iou"] == {"a": pytest.approx(200 / 3), "c": 50}


@pytest.mark.parametrize("value", [8, 254, 300, -1])
def test_multi_domain_iou_rejects_out_of_range_labels(value):
    with pytest.raises(InputError, match=r"label\.png contains class indices outside"):
        evaluate_samples(MultiDomainIoU(), [make_sample("x", [0, value], [0, 0])])


def test_multi_domain_iou_pools_the_frames_of_conditions():
    metric = MultiDomainIoU()
    domains = dict(fog=dict(pool="acdc"), night=dict(pool="acdc"))
    metric.dataset_meta = dict(classes=CLASSES, domains=domains)
    pairs = dict(fog=([0, 0, 0, 1], [0, 0, 0, 1]), night=([0, 1], [1, 1]), other=([2], [2]))
    metric.process({}, [make_sample(name, *masks) for name, masks in pairs.items()])
    scores = metric.evaluate(3)
    assert scores["mean/mIoU"] == pytest.approx((100 + 25 + 100) / 3)
    assert scores["acdc/pooled_mIoU"] == pytest.approx(50 * (3 / 4 + 2 / 3))
    assert metric.targets["night"]["pooled_mIoU"] == scores["acdc/pooled_mIoU"]


def test_multi_domain_iou_adds_dice_precision_and_recall_for_two_classes():
    metric = MultiDomainIoU()
    metric.dataset_meta = dict(classes=["background", "crack"])
    metric.process({}, [make_sample("x", [0, 0, 0, 1, 1, 255], [0, 1, 1, 1, 0, 1])])
    metric.evaluate(1)
    scores = [metric.targets["x"][key]["crack"] for key in ("dice", "precision", "recall")]
    assert scores == pytest.approx([40, 100 / 3, 50])
