"""Checks that a resumed experiment has the same settings and data."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ...core.filesystem import write_json
from ...core.formats import SIGN_STAGE
from ...core.settings import Settings
from ...data.fingerprints import compute_digest
from ...errors import InputError
from ..config import SignConfig
from ..datasets import Prototypes, SignSamples

_PATH_KEYS = ("data_root", "prototypes")


def compute_data_fingerprint(prototypes: Prototypes, sample_sets: Sequence[SignSamples]) -> str:
    """Return a digest of the class names, the prototypes and all samples of ``sample_sets``."""
    columns = [column for samples in sample_sets for column in vars(samples).values()]
    digests = [compute_digest(tensor.numpy().tobytes()) for tensor in (prototypes.images, *columns)]
    return compute_digest(b"".join([json.dumps(prototypes.names).encode(), *digests])).hex()


def check_same_experiment(
    fingerprint_path: Path, stored: SignConfig, current: SignConfig, fingerprint: str
) -> None:
    """Check that a stored experiment has the ``current`` settings and data.

    The first call writes ``fingerprint`` to ``fingerprint_path``. From then on, the data may move.

    Raises:
        InputError: A setting or the data differs.
    """
    work_dir, has_fingerprint = fingerprint_path.parents[1], fingerprint_path.exists()
    ignored_keys = _PATH_KEYS if has_fingerprint else ()
    expected, actual = (
        _get_immutable_settings(config, ignored_keys) for config in (stored, current)
    )
    if changed := [key for key, value in actual.items() if expected[key] != value]:
        raise InputError(
            f"{work_dir} contains an experiment with another `{changed[0]}`. Use another directory."
        )
    if not has_fingerprint:
        write_json(fingerprint_path, SIGN_STAGE.add_version(result=fingerprint))
    elif SIGN_STAGE.read_json(fingerprint_path, "result")["result"] != fingerprint:
        raise InputError(
            f"{work_dir} contains an experiment on other images, labels or prototypes. Restore the "
            "data, or use another directory."
        )


def _get_immutable_settings(config: SignConfig, ignored_data_keys: Sequence[str]) -> Settings:
    """Return the settings that cannot change between runs in one directory. Baselines may."""
    rounds = list(config.experiment.degradations.items()), config.experiment.stream_copies
    data = {key: value for key, value in config.data.items() if key not in ignored_data_keys}
    return asdict(config) | dict(experiment=rounds, data=data, name=None, settings=None)
