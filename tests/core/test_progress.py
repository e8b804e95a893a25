from mmseg_advstyle.core.progress import show_progress


def test_show_progress_is_silent_in_a_log_for_short_work(capsys):
    assert list(show_progress(range(3), "labeling")) == [0, 1, 2]
    assert capsys.readouterr().err == ""


def test_show_progress_writes_whole_lines_into_a_log(capsys):
    list(show_progress(iter("ab"), "{clip}.mp4", is_persistent=True))
    lines = capsys.readouterr().err.split("\n")
    assert [line.partition(",")[0] for line in lines] == ["{clip}.mp4: 0/?", "{clip}.mp4: 2/?", ""]
