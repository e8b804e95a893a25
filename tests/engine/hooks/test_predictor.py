import pytest
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg_advstyle.apis import load_config


class OutputRecorder(Hook):
    def after_val_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.output = outputs[0]
        with torch.no_grad():
            batch = {key: data_batch[key] for key in ("inputs", "data_samples")}
            self.expected = runner.model.val_step(batch)[0]

    after_test_iter = after_val_iter


@pytest.mark.parametrize("mode", ["val", "test"])
def test_predictor_hook_uses_averaged_weights_in_stock_loops(config, mode):
    cfg = load_config(config, {"work_dir": "work", "custom_hooks": [dict(type="EMAHook")]})
    runner, recorder = Runner.from_cfg(cfg), OutputRecorder()
    runner.register_hook(recorder)
    loop = getattr(runner, f"{mode}_loop")
    assert type(loop).__module__ == "mmengine.runner.loops"
    runner.call_hook("before_run")
    # Only the weights outside the moving average predict class 5 everywhere.
    runner.model.decode_head.conv_seg.bias.data[5] = 1e6
    loop.run()
    actual, expected = recorder.output.pred_sem_seg.data, recorder.expected.pred_sem_seg.data
    assert "seg_logits" not in recorder.output and "seg_logits" in recorder.expected
    assert (actual != expected).float().mean() < 1e-3 < (actual != 5).float().mean()
