"""The base class of the metrics that score each target domain separately."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, override

from mmengine.evaluator import BaseMetric
from mmengine.structures import BaseDataElement

from ..errors import InputError
from .examples import Example, ExampleSelector, select_best_and_worst


def get_sample_name(sample: BaseDataElement | Mapping[str, Any]) -> str:
    """Return a sample's name within its domain. For a stock data set, it is the file's stem."""
    path = sample.get("img_path")
    return sample.get("sample_name") or (Path(path).stem if path else str(sample.get("sample_idx")))


class MultiDomainMetric(BaseMetric):
    """Groups samples by their ``domain`` key; returns ``<target>/<name>`` and ``mean/<name>``.

    A subclass calls :meth:`add_result` in ``process``, and implements :meth:`summarize_domain`.

    Args:
        output_dir: The directory in which to save the predictions, if any.
        default_domain: The target of the samples that name none.
        **kwargs: See MMEngine's ``BaseMetric``.

    Attributes:
        targets: The report's entry for each target of the last evaluation.
        examples: The best and worst images of each target of the last evaluation.
    """

    default_prefix = ""
    name: str

    def __init__(
        self, output_dir: str | None = None, default_domain: str | None = None, **kwargs: Any
    ) -> None:
        # "gpu" gathers through the process group on any device; "cpu" needs a shared directory.
        kwargs.setdefault("collect_device", "cpu" if kwargs.get("collect_dir") else "gpu")
        super().__init__(**kwargs)
        self.output_dir, self.default_domain = output_dir, default_domain
        self.targets: dict[str, dict[str, Any]] = {}
        self.examples: dict[str, list[dict[str, Any]]] = {}
        self._selectors: dict[str, ExampleSelector] = defaultdict(ExampleSelector)

    def get_domain(self, sample: Mapping[str, Any]) -> str:
        """Return the name of the sample's domain, or raise ``InputError`` if it has none."""
        if (domain := sample.get("domain", self.default_domain)) is None:
            raise InputError(
                f"{sample.get('img_path', 'A sample')} belongs to no target. Put its data set into "
                "a MultiDomainDataset."
            )
        return domain

    def get_domain_summary(self, domain: str) -> dict[str, Any]:
        """Return the description of ``domain`` from the data set's metainfo."""
        return self.dataset_meta.get("domains", {}).get(domain, {})

    def add_result(self, domain: str, result: object, example: Example) -> bool:
        """Record one sample's ``result``, and return whether ``example`` needs its tensors."""
        # One entry for each sample, so that MMEngine can drop those that pad the last rank.
        self.results.append((domain, result, example))
        return self._selectors[domain].add_example(example)

    def summarize_domain(self, domain: str, results: list[Any], names: list[str]) -> dict[str, Any]:
        """Return a target's entries in the report, with its score under the key ``self.name``."""
        raise NotImplementedError

    def reserve_outputs(
        self, domains: Sequence[str], inputs: Sequence[str]
    ) -> AbstractContextManager[object]:
        """Reserve the paths in ``output_dir``; see ``core.outputs.reserve_outputs``.

        Args:
            domains: All of the config's targets. Earlier predictions of those that are not
                evaluated now are archived too, so that two results never mix.
            inputs: The directories that the evaluation reads.
        """
        return nullcontext()

    @override
    def evaluate(self, size: int) -> dict[str, float]:
        self._selectors.clear()
        for _, _, example in self.results:
            example.encode_thumbnails(self.dataset_meta.get("palette"))
        return super().evaluate(size)

    @override
    def compute_metrics(self, results: list[tuple[str, object, Example]]) -> dict[str, float]:
        entries_by_domain = defaultdict(list)
        for domain, *entry in results:
            entries_by_domain[domain].append(entry)
        self.targets, self.examples, scores = {}, {}, {}
        for domain, entries in entries_by_domain.items():
            values, examples = map(list, zip(*entries))
            summary = self.summarize_domain(domain, values, [example.name for example in examples])
            self.targets[domain] = dict(
                self.get_domain_summary(domain), images=len(entries), **summary
            )
            self.examples[domain] = select_best_and_worst(examples)
            scores[f"{domain}/{self.name}"] = summary[self.name]
        return {**scores, f"mean/{self.name}": fmean(scores.values())}
