import io
import sys
import threading
import time

import pytest

from convkit.system import progress
from convkit.system.errors import Cancelled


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


def test_a_head_start_is_waited_for_and_its_error_is_dropped():
    done = []
    with progress.meanwhile(lambda: (time.sleep(0.05), done.append(threading.get_ident()), 1 / 0), "Waiting"):
        pass
    assert len(done) == 1 and done[0] != threading.get_ident()


def test_cancelling_the_wait_stops_the_head_start():
    def cancel(label, done, total):
        raise Cancelled

    def work():
        for _ in progress.track(range(999), "Working"):
            steps.append(time.sleep(0.01))

    steps, threads = [], threading.active_count()
    with pytest.raises(Cancelled), progress.watch(cancel), progress.meanwhile(work, "Waiting"):
        pass
    assert len(steps) < 999 and threading.active_count() == threads
