"""Mocks of calls that cost time in every training, and whose effect no test reads."""

import functools
import time

from mmengine.utils.dl_utils import collect_env


class VirtualClock:
    """Replaces the ``time`` module with a clock that ``sleep`` advances without blocking."""

    offset_seconds = 0.0

    def __getattr__(self, name):
        return getattr(time, name)

    def time(self):
        return time.time() + self.offset_seconds

    def sleep(self, seconds):
        self.offset_seconds += seconds

    def strftime(self, template, moment=None):
        return time.strftime(template, moment or time.localtime(self.time()))


def mock_overheads(monkeypatch):
    clock = VirtualClock()  # a run waits for a second that names no log directory yet
    monkeypatch.setattr("mmseg_advstyle.engine.runner.time", clock)
    monkeypatch.setattr("mmengine.runner.runner.time", clock)
    monkeypatch.setattr("mmengine.runner.runner.collect_env", functools.cache(collect_env))
    monkeypatch.setattr("yapf.yapflib.yapf_api.FormatCode", lambda text, **_: (text, False))
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
