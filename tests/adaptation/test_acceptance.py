import math

import pytest

from mmseg_advstyle.adaptation import MaxMetricDrop


@pytest.mark.parametrize(("value", "violation_count"), [(90, 0), (75, 0), (74, 1), (math.nan, 1)])
def test_max_metric_drop_compares_with_the_best_reference(value, violation_count):
    references = [dict(mIoU=70, other=9), dict(mIoU=80, other=9)]
    violations = MaxMetricDrop(dict(mIoU=5)).find_violations(dict(mIoU=value, other=0), references)
    assert len(violations) == violation_count
