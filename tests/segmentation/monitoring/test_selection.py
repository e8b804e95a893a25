import numpy as np

from mmseg_advstyle.segmentation.monitoring.selection import (
    LabelCandidate,
    LabelSelector,
    select_diverse_frames,
)


def make_candidate(name, uncertainty, position, scene):
    thumbnail = np.random.default_rng(scene).random(64)
    return LabelCandidate(name, uncertainty, np.array([position]), thumbnail, "")


def test_select_diverse_frames_prefers_uncertain_distant_frames_and_skips_duplicates():
    candidates = [
        make_candidate("certain", 0.01, 1.0, 0),
        make_candidate("similar", 0.8, 0.1, 1),
        make_candidate("uncertain", 0.9, 0.0, 2),
        make_candidate("duplicate", 0.85, 0.9, 2),
        make_candidate("distant", 0.5, 0.5, 3),
    ]
    names = [item.name for item in select_diverse_frames(candidates, 5)]
    assert names == ["uncertain", "distant", "similar", "certain"]


def test_label_selector_keeps_an_early_frame_in_a_bounded_pool():
    selector = LabelSelector(2)
    selector.add_candidate(make_candidate("early", 0.3, 1.0, 0))
    for index in range(1, 600):
        selector.add_candidate(make_candidate(str(index), 0.5 + index / 2000, 0.0, index))
        assert len(selector._candidates) < 256
    assert [item.name for item in selector.select_frames()] == ["599", "early"]
