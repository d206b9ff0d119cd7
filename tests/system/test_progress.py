import io
import sys
import time

from convkit.system import progress


def test_inner_stages_share_the_one_line_which_ends_empty(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    for _ in progress.track(range(2), "Outer"):
        for _ in progress.track(range(2), "Inner"):
            time.sleep(0.11)  # a bar is drawn ten times a second
    drawn = terminal.getvalue()
    assert "Outer" in drawn and "Inner 1/2" in drawn and "\n" not in drawn and not drawn.split("\r")[-2].strip()
