import json
from html.parser import HTMLParser
from pathlib import Path

from support import read_report_json

from mmseg_advstyle.reports.comparison import compare_runs
from mmseg_advstyle.reports.html import write_comparison_page


class PageParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_evaluation_writes_self_contained_page(run):
    page, report = PageParser(run / "report.html"), read_report_json(run)
    assert f"{report['scores']['fog/mIoU']:.2f}" in page.text
    assert f"{report['targets']['night']['iou']['road']:.1f}" in page.text
    assert len(page.links) == 3 * 7 and all(link.startswith("data:image/") for link in page.links)


def test_page_escapes_names(run):
    name = '<script>alert("x")</script>'
    for file in ("report.json", "report_examples.json"):
        text = (run / file).read_text()
        for word in ("sky", "fog", "00001", "tiny"):
            text = text.replace(f'"{word}', f'"{json.dumps(name)[1:-1]}{word}')
        Path(file).write_text(text)
    write_comparison_page(compare_runs(["."]), Path("page.html"))
    page = PageParser("page.html")
    assert "script" not in page.tags
    assert {f"{name}{word}" for word in ("sky", "fog", "00001", "tiny")} <= set(page.text)
