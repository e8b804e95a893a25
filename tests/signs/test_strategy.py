import torch

from mmseg_advstyle.signs import SignLoop, strategy
from mmseg_advstyle.signs.config import load_sign_config
from mmseg_advstyle.signs.store import ReplayBuffer
from mmseg_advstyle.signs.stylizers import Stylizer


def test_stylize_samples_keeps_the_content_labels(splits, prototypes, sign_config):
    class DarkeningStylizer(Stylizer):
        def apply_style(self, images, *args):
            return 0.8 * images

        def is_acceptable(self, originals, stylized, masks):  # all except the blue class
            return (originals[:, 2] - originals[:, 0]).mean((1, 2)) < 0.1

    colors = torch.tensor([[200, 0, 0], [0, 200, 0], [200, 200, 0], [0, 0, 200]]).byte()
    samples = splits.train.replace_images(
        colors[splits.train.labels, :, None, None].repeat(1, 1, 24, 24)
    )
    config = load_sign_config(sign_config, {"augment.prototype_share": 0})
    stylizer = DarkeningStylizer()
    result = strategy.stylize_samples(stylizer, samples.images, samples, prototypes, config, 0)
    corners = result.samples.images[:, :, 0, 0]
    assert torch.equal(corners == corners.amax(1, True), colors[result.samples.labels] > 0)
    assert list(result.rejection_rates.values()) == [0, 0, 0, 1]
    assert len(corners.unique(dim=0)) > 20  # the exposure varies


def test_update_replay_buffer_divides_the_capacity_among_rounds(splits):
    replay = ReplayBuffer(splits.train[[]], 0)
    for index in range(3):
        samples = splits.train.replace_images(torch.full_like(splits.train.images, index))
        replay = strategy.update_replay_buffer(replay, samples, 90, index)
    assert (len(replay.samples), replay.round_count) == (90, 3)
    assert (replay.samples.images[:, 0, 0, 0].bincount() - 30).abs().max() < 8


def test_strategy_replays_the_previous_round(loop_directory, rusty_samples, monkeypatch):
    calls = []
    monkeypatch.setattr(
        strategy, "train_model", lambda model, *args: calls.append(args[0]) or model
    )
    with SignLoop(loop_directory) as loop:
        for _ in range(2):
            loop.process_batch(rusty_samples.images)
            loop.run_round()
    stylized, replayed = (
        {image.numpy().tobytes() for image in samples.images}
        for samples in (calls[0][1], calls[1][2])
    )
    assert len(replayed) == 60 and replayed < stylized
