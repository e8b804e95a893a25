import numpy as np
import pytest
from support import read_report_json

from mmseg_advstyle import apis
from mmseg_advstyle.engine.source_validation import build_source_validation_dataset
from mmseg_advstyle.segmentation.adaptation.acceptance import (
    SegmentationCriterion,
)
from mmseg_advstyle.segmentation.adaptation.settings import AcceptanceSettings
from mmseg_advstyle.segmentation.adaptation.validation import validate_segmenter

DIVERSE = dict(road=0.3, sky=0.3, car=0.2, tree=0.2)
UNIFORM = dict(road=0.97, sky=0.03)
RARE_DEFECT = dict(background=0.999, defect=0.001)


def build_validation(score=40.0, frames=DIVERSE, source=DIVERSE):
    return dict(source_mIoU=score, frame_classes=frames, source_classes=source)


@pytest.mark.parametrize(
    ("after", "references", "message"),
    [
        (build_validation(35), [build_validation()], None),
        (build_validation(33), [build_validation()], "fell from 40.0 to 33.0"),
        (build_validation(33), [build_validation(), build_validation(35)], "fell from 40.0"),
        (dict(build_validation(), restyled_mIoU=9), dict(restyled_mIoU=30), "frames' colors fell"),
        (build_validation(float("nan")), [build_validation()], "to nan"),
        (
            build_validation(frames=dict(road=0.8, sky=0.2)),
            [build_validation()],
            "'road' covers 80%",
        ),
        (build_validation(frames=UNIFORM), [build_validation(frames=UNIFORM)], "source's labels"),
        (*[build_validation(40, RARE_DEFECT, RARE_DEFECT)] * 2, None),
        (dict(frame_classes=dict(background=1.0)), dict(frame_classes=RARE_DEFECT), "collapsed"),
    ],
)
def test_criterion_rejects_a_source_drop_or_a_collapse(after, references, message):
    references = references if isinstance(references, list) else [references]
    violations = SegmentationCriterion(AcceptanceSettings()).find_violations(after, references)
    assert [message in violation for violation in violations] == [True] * bool(message)


def test_validate_segmenter_matches_the_evaluation(config, run):
    cfg = apis.load_config(config, {"source_validation": "night"})
    segmenter = apis.Segmenter(apis.load_model(cfg, run / "iter_8.pth"))
    paths = sorted(config.parent.glob("sunset/images/*"))
    result = validate_segmenter(segmenter, build_source_validation_dataset(cfg), paths)
    expected = read_report_json(run)["scores"]["night/mIoU"]
    assert result["source_mIoU"] == pytest.approx(expected)
    masks = np.stack([segmenter(segmenter.pipeline.image_reader.read_image(p)) for p in paths])
    assert list(result["frame_classes"].values()) == [np.mean(masks == i) for i in range(6)]
