import pytest
import torch
from classification_support import build_classifier, load_small_config, make_digit_batch
from support import read_report_json

from mmseg_advstyle import apis

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("quick_config_text")]
METHODS = ["digits_ada", "digits_meada_advstyle", "digits_mada", "pacs_jigen"]
METHODS += ["pacs_rsc_advstyle", "pacs_l2d_advstyle"]


@pytest.mark.parametrize(("name", "amp"), [*((n, False) for n in METHODS), (METHODS[-1], True)])
def test_method_trains_and_is_scored_on_gpu(name, amp, pacs):
    cfg = load_small_config(name, pacs, **{"default_hooks.checkpoint.interval": 6})
    del cfg.model["precision"]
    model = apis.train(cfg, work_dir="w", amp=amp).model
    assert all(p.is_cuda and p.isfinite().all() for p in model.parameters())
    assert read_report_json("w")["targets"]["sketch"]["images"] == 70


@pytest.mark.parametrize("name", ["digits_advstyle", "pacs_jigen", "pacs_rsc", "pacs_l2d"])
def test_classification_step_never_synchronizes(name, pacs):
    config = name if name.startswith("digits") else load_small_config(name, pacs)
    overrides = {"model.size": 32} if "l2d" in name else {}
    model = build_classifier(config, **{"model.precision": "auto"}, **overrides).cuda().train()
    model.head.is_scheduled = True  # RSC's head raises an error without the schedule hook
    images, labels = (tensor.cuda() for tensor in make_digit_batch(8))

    def run_training_step():
        batch = model.data_preprocessor(dict(inputs=255 * images, data_samples=labels), True)
        model.parse_losses(model(**batch, mode="loss"))[0].backward()

    run_training_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        run_training_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.head.fc.weight.grad.isfinite().all()
