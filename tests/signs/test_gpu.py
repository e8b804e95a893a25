import pytest

from mmseg_advstyle.signs import SignLoop, load_monitor
from mmseg_advstyle.signs.degradations import SignDamage, SignFading, SignGraffiti, SignRust
from mmseg_advstyle.signs.experiment.run import run_experiment
from mmseg_advstyle.signs.metrics import evaluate_model

pytestmark = pytest.mark.gpu


def test_run_round_with_the_neural_stylizer(loop_directory, splits, rusty_samples):
    options = {"stylizer": dict(type="NeuralStylizer", weights=None, steps=5)}
    with SignLoop(loop_directory, device="cuda", options=options) as loop:
        loop.process_batch(rusty_samples.images)
        assert loop.is_adaptation_due() and loop.run_round().accepted
        assert loop.monitor.prototype_embeddings.is_cuda and loop.strategy.stylizer.styles.is_cuda
    assert evaluate_model(load_monitor(loop_directory, "cpu").model, splits.validation)["f1"] > 0.8


def test_run_experiment_with_both_transformers(sign_config):
    paired = dict(rotation=20, flip=0.5, _delete_=True)
    options = {
        "model": dict(size=32, transformers=[(4, 4, 4)] * 2, paired=paired),
        "retrain.iterations": 5,
    }
    report = run_experiment(sign_config, "run", device="cuda", options=options)
    assert report["device"] != "cpu" and report["scores"]["before/clean/f1"] > 0.5


@pytest.mark.parametrize("degradation", [SignRust, SignFading, SignGraffiti, SignDamage])
def test_degradation_matches_the_cpu(degradation, splits, prototypes):
    images, masks = splits.stream.images, splits.stream.compute_masks(prototypes)
    actual = degradation().apply(images.cuda(), masks.cuda(), 0).cpu().float()
    assert (actual - degradation().apply(images, masks, 0)).abs().mean() < 0.1
