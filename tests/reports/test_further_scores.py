from mmseg_advstyle.reports.further_scores import aggregate_two_class_scores, get_pooled_scores


def test_aggregate_two_class_scores_averages_defined_values():
    targets = [dict(precision=dict(a=80, b=None)), dict(precision=dict(a=60, b=10))]
    assert aggregate_two_class_scores(targets) == dict(precision=dict(a=70, b=10))
    assert aggregate_two_class_scores([dict(iou={})]) == {}


def test_get_pooled_scores_lists_each_pool_once():
    condition = dict(pool="acdc", pooled_mIoU=41.5)
    report = dict(targets=dict(fog=condition, rain=condition, bdd100k={}))
    assert get_pooled_scores(report) == {"acdc (pooled)": 41.5}
