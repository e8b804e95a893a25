import copy
import csv
import json
from pathlib import Path

import pytest
from format_support import V1_DIRECTORY
from PIL import Image
from support import read_report_json

from advstyle_cli import main
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.reports.comparison import compare_runs
from mmseg_advstyle.reports.latex import escape_latex
from mmseg_advstyle.reports.tables import (
    build_table_rows,
    format_csv,
    format_latex,
    format_markdown,
    write_csv,
)

GAMMA_KEY = "model.augmenter.gamma"


def write_run(directory, score, *, seed=0, name="adv", gamma=3.0, change=None):
    """Write a stored report with a second target and with ``score`` in each column."""
    report = read_report_json(V1_DIRECTORY / "segmentation")
    report["targets"]["night"] = copy.deepcopy(report["targets"]["fog"])
    scores = dict.fromkeys(["fog/mIoU", "night/mIoU", "mean/mIoU"], score)
    report.update(name=name, seed=seed, scores=scores)
    report["training"]["settings"][GAMMA_KEY] = gamma
    if gamma is None:
        del report["training"]["settings"][GAMMA_KEY]
    if change:
        change(report)
    Path(directory).mkdir(parents=True)
    Path(directory, "report.json").write_text(json.dumps(report))
    return report


def list_texts(comparison):
    return [list(map(str, row)) for row in build_table_rows(comparison)]


def read_csv_rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_compare_averages_seeds_and_separates_settings():
    for seed, score in enumerate((30.0, 32.0, 37.0)):
        write_run(f"runs/adv/{seed}", score, seed=seed)
    write_run("runs/strong", 20.0, gamma=40)
    write_run("runs/base", 10.0, name="base", gamma=None)
    assert main(["compare", "runs", "runs/base", "--out", "out", "--sweep", "gamma"]) == 0
    rows = {row["run"]: row for row in read_csv_rows(Path("out/table.csv").read_text())}
    assert list(rows) == ["adv model.augmenter.gamma=3.0", "base", "adv model.augmenter.gamma=40"]
    first_row = rows["adv model.augmenter.gamma=3.0"]
    assert (first_row["runs"], first_row["fog/mIoU"], first_row["fog/mIoU std"]) == (
        "3",
        "33.0000",
        "3.6056",
    )
    assert "33.00 ± 3.61" in Path("out/table.md").read_text(encoding="utf-8")
    assert r"33.00 $\pm$ 3.61" in Path("out/table.tex").read_text()
    assert Image.open("out/sweep.png").width > 1000


@pytest.mark.parametrize(
    "change",
    [
        lambda report: report["targets"]["fog"].update(protocol="robustnet"),
        lambda report: report["targets"]["fog"].update(images=9),
        lambda report: report["targets"]["fog"]["score_classes"].pop(),
        lambda report: report["targets"].pop("fog"),
        lambda report: report["protocol"].update(tta=True),
        lambda report: report["protocol"].update(selection="best"),
    ],
)
def test_compare_refuses_different_protocols(change):
    write_run("a", 1.0)
    write_run("b", 2.0, seed=1, change=change)
    with pytest.raises(InputError, match="different protocols"):
        compare_runs(["a", "b"])


def test_compare_refuses_repeated_seed_and_separates_unfinished_run():
    write_run("a", 1.0)
    write_run("b", 1.0)
    write_run("c", 1.0, seed=1, change=lambda report: report.update(iteration=2))
    with pytest.raises(InputError, match="same seed"):
        compare_runs(["a", "b"])
    assert [row.label for row in compare_runs(["a", "c"]).rows] == ["adv", "adv iteration=2"]


def test_compare_labels_best_per_target_in_every_format():
    last_scores = write_run("a", 10.0)["scores"]
    earlier_scores = [
        dict(last_scores, **{"fog/mIoU": 40.0, "night/mIoU": 0.0}),
        dict(last_scores, **{"night/mIoU": 25.0}),
    ]
    history = [
        dict(iteration=i, scores=scores) for i, scores in enumerate([*earlier_scores, last_scores])
    ]
    Path("a/history.json").write_text(json.dumps(dict(format_version=1, validations=history)))
    assert compare_runs(["a"]).rows[0].aggregate_score("mean/mIoU") == (10.0, None)
    best = compare_runs(["a"], select="best")
    assert best.rows[0].aggregate_score("mean/mIoU") == (32.5, None)
    for render in (format_markdown, format_latex, format_csv):
        assert "seen the targets" in render(best)
    assert list_texts(best)[0][2:] == ["fog (oracle)", "night (oracle)", "mean (oracle)"]
    assert "fog/mIoU (oracle) std" in format_csv(best)
    with pytest.raises(InputError, match="class scores"):
        format_markdown(best, per_class=True)

    both = compare_runs(["a"], oracle=True)
    assert [row[-2:] for row in list_texts(both)] == [["mean", "mean (oracle)"], ["10.00", "32.50"]]
    assert read_csv_rows(format_csv(both))[0]["mean/mIoU (oracle)"] == "32.5000"


def test_compare_names_orders_and_marks_rows(capsys):
    for seed, score in enumerate((30.0, 33.0)):
        write_run(f"adv/{seed}", score, seed=seed)
    write_run("base", 20.0, name="small/base")
    write_run("tie", 31.501, name="tie")
    flags = ["--names", "Tie", "ERM", "Ours", "--baseline", "ERM", "--out", "out"]
    assert main(["compare", "tie", "base", "adv", *flags]) == 0
    lines = capsys.readouterr().out.splitlines()[2:5]
    assert [[line.split("|")[index].strip() for index in (1, -3, -2)] for line in lines] == [
        ["Tie", "**31.50**", "+11.50"],
        ["ERM", "20.00", ""],
        ["Ours", "**31.50 ± 2.12**", "+11.50"],
    ]
    assert r"\textbf{31.50 $\pm$ 2.12} & +11.50 \\" in Path("out/table.tex").read_text()
    gains = [row["gain"] for row in read_csv_rows(Path("out/table.csv").read_text())]
    assert gains == ["11.5010", "0.0000", "11.5000"]
    for baseline in ("small/base", "base", "configs/small/base.py"):
        assert compare_runs(["adv", "base"], baseline=baseline).baseline.name == "small/base"


@pytest.mark.parametrize(
    "arguments", [dict(names=["A"]), dict(names=["A", "A"]), dict(baseline="ase")]
)
def test_compare_lists_the_rows_for_invalid_names(arguments):
    write_run("a", 1.0)
    write_run("b", 2.0, name="base")
    with pytest.raises(InputError, match="The rows are: adv; base"):
        compare_runs(["a", "b"], **arguments)


def test_compare_tabulates_classes(capsys):
    def set_classes(score):
        scores = {"a&b": score, "absent": None, **dict.fromkeys("cdefghijklmnopqrstu", 1.0)}
        return lambda report: report["targets"]["fog"].update(iou=scores)

    write_run("runs/0", 1.0, change=set_classes(10.0))
    write_run("runs/1", 1.0, seed=1, change=set_classes(20.0))
    write_run("runs/2", 3.0, name="base", change=set_classes(12.0))
    assert main(["compare", "runs", "--per-class", "--format", "tex", "--out", "out"]) == 0
    text = capsys.readouterr().out
    assert text == Path("out/per_class.tex").read_text()
    assert r"fog & a\&b & absent & c &" in text and r"adv & \textbf{15.0} & - & 1.0 &" in text
    assert r"fog & u & mIoU \\" in text  # the 21st class continues in a second table
    row = read_csv_rows(Path("out/per_class.csv").read_text())[0]
    assert (row["fog/a&b/IoU"], row["fog/a&b/IoU std"]) == ("15.0000", "7.0711")
    assert row["fog/absent/IoU"] == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a]\n*", "{[}a] {*}"),
        ("e\u0301 \u03b3=3", r"\'{e} $\gamma$=3"),
        ("猫", r"{\ifdefined\Umathchar 猫\else(U+732B)\fi}"),
        ("\x00\x7f\udcfc", "(U+0000)(U+007F)(U+DCFC)"),
    ],
)
def test_escape_latex_replaces_what_pdflatex_rejects(text, expected):
    assert escape_latex(text) == expected


def test_compare_groups_adaptations_by_their_teacher():
    for seed, teacher in enumerate(("dino", "dino", "resnet")):

        def set_inputs(report, seed=seed, teacher=teacher):
            report["adaptation"] = dict(teacher_name=teacher)
            keys = ("load_from", "train_dataloader.dataset.pseudo_labels")
            report["training"]["settings"] |= dict.fromkeys(keys, f"run_{seed}")

        write_run(f"runs/{seed}", 1.0, seed=seed, change=set_inputs)
    rows = [(row.label, len(row.reports)) for row in compare_runs(["runs"]).rows]
    assert rows == [("adv teacher=dino", 2), ("adv teacher=resnet", 1)]


def test_compare_names_run_without_report():
    write_run("runs/0", 1.0)
    Path("runs/1/20270101_000000/vis_data").mkdir(parents=True)
    assert "runs/1 has no report yet, and is left out." in compare_runs(["runs"]).notes


def test_tables_escape_names():
    write_run("a", 1.0, name="=1+1 | <b>_x_ & 5% \\input")
    comparison = compare_runs(["a"])
    assert format_csv(comparison).splitlines()[1].startswith("'=1+1")
    assert r"=1+1 \| \<b\>\_x\_ \& 5% \\input" in format_markdown(comparison)
    assert r"\_x\_ \& 5\% \textbackslash{}input" in format_latex(comparison)


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 99, "scores": {}}', "newer")],
)
def test_compare_names_invalid_report(content, message):
    Path("report.json").write_text(content)
    with pytest.raises(InputError, match=rf"report\.json.*{message}"):
        compare_runs(["."])


@pytest.mark.parametrize(("device", "run_counts"), [("cpu", [2]), ("GPU", [1, 1])])
def test_compare_separates_batch_norm_types_only_on_several_gpus(device, run_counts):
    for seed, norm in enumerate(("BN", "SyncBN")):

        def set_norm(report, norm=norm):
            settings = {"model.backbone.norm_cfg.type": norm}
            report.update(device=device)
            report["training"].update(processes=2, settings=settings)

        write_run(norm, 1.0, seed=seed, change=set_norm)
    assert [len(row.reports) for row in compare_runs(["BN", "SyncBN"]).rows] == run_counts


def test_write_csv_keeps_undecodable_names_distinct():
    write_csv(Path("names.csv"), [["M\udcfcn.png"], ["M\udce4n.png"]])
    assert Path("names.csv").read_text().split() == [r"M\udcfcn.png", r"M\udce4n.png"]
