import torch
from mmpretrain.structures import DataSample

from mmseg_advstyle.classification import MultiDomainAccuracy


def test_multi_domain_accuracy_weights_all_targets_equally():
    metric = MultiDomainAccuracy()
    metric.dataset_meta = dict(classes=["a", "b"])
    cases = [("big", 0, 0.9), ("big", 0, 0.2), ("big", 1, 0.3), ("big", 1, 0.4), ("small", 1, 0.6)]
    samples = [
        DataSample(domain=domain)
        .set_gt_label(label)
        .set_pred_score(torch.tensor([score, 1 - score]))
        for domain, label, score in cases
    ]
    metric.process(None, [sample.to_dict() for sample in samples])
    assert metric.evaluate(5) == {"big/accuracy": 75, "small/accuracy": 0, "mean/accuracy": 37.5}
    assert metric.targets["big"]["confusion"] == [[1, 1], [0, 2]]
