"""The output of ``advstyle signs watch``: a JSON line for each image."""

import json
import sys
from collections.abc import Iterable, Sequence

from mmseg_advstyle.core.failures import record_failure
from mmseg_advstyle.signs import UNKNOWN_LABEL, SignLoop, SignMonitor
from mmseg_advstyle.signs.datasets.images import to_tensor
from mmseg_advstyle.signs.monitor import format_flag_warning

from .loop_output import format_round, print_warning


def print_predictions(classifier: SignLoop | SignMonitor, batches: Iterable[Sequence[str]]) -> int:
    """Classify batches of paths, run a loop's rounds when due, and return the failure count."""
    failure_count = 0
    for paths in batches:
        failure_count += _print_batch(classifier, paths)
        if isinstance(classifier, SignLoop) and classifier.is_adaptation_due():
            print(f"Adapting to {len(classifier.buffer)} unfamiliar signs.", file=sys.stderr)
            print(format_round(classifier.run_round()), file=sys.stderr)
    return failure_count


def _print_batch(classifier: SignLoop | SignMonitor, paths: Sequence[str]) -> int:
    if isinstance(classifier, SignLoop):
        model, predict_batch = classifier.monitor.model, classifier.process_batch
    else:
        model, predict_batch = classifier.model, classifier.predict_batch
    failures: list[str] = []
    errors: dict[int, dict[str, object]] = {}
    images = []
    for index, path in enumerate(paths):
        with record_failure(path, failures):
            images.append(model.letterbox(path))
            continue
        errors[index] = dict(label=UNKNOWN_LABEL, flagged=True, error=failures[-1])
    predictions = predict_batch(to_tensor(images)) if images else []
    for message in filter(None, [*failures, format_flag_warning(predictions)]):
        print_warning(message)
    results = map(vars, predictions)
    lines = [dict(path=path, **(errors.get(i) or next(results))) for i, path in enumerate(paths)]
    print("\n".join(map(json.dumps, lines)), flush=True)
    return len(failures)
