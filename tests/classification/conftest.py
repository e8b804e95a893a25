import pytest
from mmengine.registry import init_default_scope

import mmseg_advstyle.classification  # noqa: F401


@pytest.fixture(autouse=True)
def set_classification_scope(isolated):
    init_default_scope("mmpretrain")
