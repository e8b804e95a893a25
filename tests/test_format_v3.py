"""Checkpoints and reports of format version 3 still open, resume and compare."""

import shutil

import pytest
import torch
from format_support import V1_DIRECTORY, copy_v1_files
from support import read_report_json, read_weights

from mmseg_advstyle import apis

V3_RUN = V1_DIRECTORY.with_name("format_v3") / "run"
CONFIG = "run/tiny_segmentation.py"


@pytest.fixture(autouse=True)
def v3_files(isolated):
    copy_v1_files()
    shutil.copytree(V3_RUN, "run")


def test_v3_run_resumes_and_shares_a_row_with_version_1():
    apis.train(CONFIG, work_dir="run", resume=True)
    # Another processor or PyTorch release rounds differently.
    expected = read_weights(V3_RUN / "weights.pth")
    torch.testing.assert_close(read_weights("run/iter_4.pth"), expected, rtol=0.01, atol=2e-3)
    (row,) = apis.compare_runs([V3_RUN, "segmentation"]).rows
    assert len(row.reports) == 2


def test_v3_exported_weights_reproduce_the_stored_scores():
    expected = read_report_json(V3_RUN)["scores"]
    assert apis.test(CONFIG, "run/weights.pth", work_dir="w") == pytest.approx(expected, abs=0.1)
