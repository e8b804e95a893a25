import torch

from mmseg_advstyle.signs import SignLoop
from mmseg_advstyle.signs.experiment import one_shot


def test_filter_classes_relabels_the_selected_classes(splits):
    samples = one_shot.filter_classes(splits.train, [3, 1])
    expected = splits.train.images[splits.train.labels == 3]
    assert torch.equal(samples.images[samples.labels == 0], expected)
    assert samples.labels.unique().tolist() == [0, 1]


def test_evaluate_one_shot_classifies_among_all_prototypes(loop_directory, monitor, monkeypatch):
    def load_weights_of_all_classes(model, sample_sets, *args):
        assert sample_sets[0].labels.max() == 2 and len(model.prototypes.names) == 3
        model.load_state_dict(monitor.model.state_dict())
        return model

    monkeypatch.setattr(one_shot, "train_model", load_weights_of_all_classes)
    settings = dict(seen=monitor.model.prototypes.names[1:])
    with SignLoop(loop_directory, device="cpu") as loop:
        scores = one_shot.evaluate_one_shot(settings, loop, loop.splits.stream, loop_directory)
    assert min(scores.values()) > 0.9
