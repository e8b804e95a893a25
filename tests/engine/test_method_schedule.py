import numpy as np
import pytest
from mmengine.config import Config
from mmengine.runner import Runner
from support import ISW, write_sample

from mmseg_advstyle import apis
from mmseg_advstyle.errors import InputError

pytestmark = pytest.mark.usefixtures("quick_config_text")


@pytest.mark.parametrize("hook", ["MethodScheduleHook", "ISWHook"])
def test_schedules_run_in_a_stock_runner(hook, config, tmp_path):
    for index in range(4):
        write_sample(tmp_path, str(index), np.full((32, 32), index, np.uint8))
    regularizers = [
        dict(type="ISW", warmup_epochs=1, rounds=1, image_count=2),
        dict(type="StyleHallucination", channels=16),
    ]
    dataset = dict(
        type="BaseSegDataset",
        img_suffix=".png",
        data_root=str(tmp_path),
        data_prefix=dict(img_path="images", seg_map_path="labels"),
        metainfo=dict(classes=list("abcdef"), palette=[[0, 0, 0]] * 6),
        pipeline=[dict(type=t) for t in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")],
    )
    cfg = dict(
        default_scope="mmseg",
        work_dir="run",
        experiment_name=hook,  # which names the message hub
        model=apis.load_config(config, {**ISW, "model.regularizers": regularizers}).model,
        train_dataloader=dict(batch_size=2, sampler=dict(type="InfiniteSampler"), dataset=dataset),
        train_cfg=dict(type="IterBasedTrainLoop", max_iters=3),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.01)),
        default_hooks=dict(checkpoint=None, schedule=dict(type=hook)),
    )
    runner = Runner.from_cfg(Config(cfg))
    model = runner.train()
    losses, _ = runner.message_hub.get_scalar("train/loss_isw").data
    assert (losses > 0).tolist() == [False, False, True]
    assert model.regularizers[1].basis[:, 16:].min() > 0  # the standard deviations


@pytest.mark.parametrize(
    ("hook", "options", "message"),
    [
        (dict(type="ISWHook"), {}, "ISWHook configures ISW, which the model lacks"),
        (dict(type="ISWHook", epochs=1), ISW, r"ISWHook takes the arguments .* got \['epochs'\]"),
        (dict(type="ISWHook", rounds=0), ISW, "ISW: rounds must be at least 1, got 0"),
    ],
)
def test_schedule_arguments_hook_rejects_invalid_settings(hook, options, message, config):
    with pytest.raises(InputError, match=message):
        apis.train(config, work_dir="run", options={**options, "default_hooks.isw": hook})
