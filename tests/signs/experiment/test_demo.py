from pathlib import Path

from mmseg_advstyle.signs.datasets.synthetic import write_signs
from mmseg_advstyle.signs.experiment import demo


def test_run_demo_writes_a_report_and_graffiti_images(monkeypatch):
    monkeypatch.setattr(demo, "write_signs", lambda root, **_: write_signs(root, 24, 3, classes=2))
    options = {
        "split.validation": 0.5,
        "monitor.false_alarm_rate": 0.5,
        "train.iterations": 4,
        "retrain.iterations": 2,
        "stylizer.mask_train_iters": 2,
        "experiment.baselines": dict(_delete_=True),
    }
    report = demo.run_demo("demo", options)
    assert list(report["results"]["rounds"]) == ["rust"]
    assert len(list(Path("demo/graffiti").iterdir())) == 6
