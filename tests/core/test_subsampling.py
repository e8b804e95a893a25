import pytest

from mmseg_advstyle.core.subsampling import StridedSample


@pytest.mark.parametrize("max_count", [1, 2, 5, 8])
def test_sample_has_the_smallest_stride_that_fits(max_count):
    sample, built, dropped = StridedSample(max_count), [], []
    for index in range(70):
        dropped += sample.add_item(lambda index=index: built.append(index) or index)
        candidates = (range(0, index + 1, 2**exponent) for exponent in range(8))
        assert sample.items == next(list(c) for c in candidates if len(c) <= max_count)
    assert sorted(dropped + sample.items) == built
    assert len(built) <= 8 * max_count
