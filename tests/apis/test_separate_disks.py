"""Distributed runs on machines that share no directory."""

from pathlib import Path

from separate_disks import train_and_test
from support import read_report_json, run_on_two_ranks


def test_train_and_test_write_results_on_rank_0_only(config, tmp_path):
    run_on_two_ranks(train_and_test, config, tmp_path)
    assert read_report_json("0/w")["targets"]["night"]["images"] == 3
    assert Path("0/w/iter_2.pth").exists()
    assert len(list(Path("0/masks/night").glob("*.png"))) == 3
    assert not Path("1/masks").exists() and not Path("1/w/report.json").exists()
