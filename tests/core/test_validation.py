import pytest

from mmseg_advstyle.core.validation import check_range
from mmseg_advstyle.errors import InputError


@pytest.mark.parametrize("value", [0, float("nan"), "2", None])
def test_check_range_names_the_argument_and_its_value(value):
    check_range("Owner", "count", 1, 1)
    with pytest.raises(InputError, match=f"Owner: count must be at least 1, got {value!r}"):
        check_range("Owner", "count", value, 1)
