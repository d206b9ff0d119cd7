import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import convkit
from convkit.system.errors import RunError, Unsupported
from convkit.system.worker import Worker, worker


@pytest.fixture(scope="module")
def child():
    made = Worker("Tester")
    yield made
    made.close()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_one_child_serves_many_calls_with_the_parents_convkit(child):
    assert child.call(os.getpid) == child.call("os:getpid") == child.pid != os.getpid()
    assert child.call("builtins:eval", "__import__('convkit').__file__", {}) == convkit.__file__
    assert worker("shared") is worker("shared")


def test_arrays_go_there_and_back(child):
    data = np.arange(300_000).reshape(3, -1)
    for array in (data, data.T, data[:, ::2], data[:0]):
        np.testing.assert_array_equal(child.call("numpy:negative", array), -array)


def test_prints_and_reads_do_not_disturb_the_protocol(child):
    assert child.call(os.write, 1, b"noise\n" * 50_000) == 300_000
    assert child.output().endswith("noise")
    assert child.call(os.read, 0, 10) == b""
    child.call(print, "only this")
    assert child.output() == "only this"


def test_the_child_follows_the_working_folder(child, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Path(child.call(os.getcwd)) == tmp_path.resolve()


def test_an_exception_spares_the_child(child):
    pid = child.call(os.getpid)
    with pytest.raises(RunError, match="ValueError: invalid literal"):
        child.call(int, "x")
    with pytest.raises(Unsupported, match="no") as caught:
        child.call(exec, "from convkit.system.errors import Unsupported; raise Unsupported('no', hint='try')", {})
    assert (caught.value.hint, child.pid) == ("try", pid)


def test_a_crash_is_an_error_with_the_last_output(child):
    with pytest.raises(RunError, match=r"(?s)Tester crashed \(SIGABRT\).*last words"):
        child.call(exec, "import os; print('last words'); os.abort()", {})
    assert child.call(abs, -1) == 1


def test_a_timeout_ends_the_child(child):
    pid = child.call(os.getpid)
    with pytest.raises(RunError, match=r"no answer in 0\.1 s"):
        child.call(time.sleep, 60, timeout=0.1)
    assert not is_running(pid)


def test_an_interrupt_ends_the_child(child):
    pid = child.call(os.getpid)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        child.call(time.sleep, 60)
    signal.signal(signal.SIGINT, before)
    assert not is_running(pid)


def test_threads_share_a_child_that_outlives_them(child):
    child.close()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: child.call(abs, -n), range(40))) == list(range(40))
        pid = child.pid
    assert child.call(os.getpid) == pid


def test_a_busy_child_dies_with_its_parent():
    code = (
        "import os, threading, time; from convkit.system.worker import worker\n"
        "print(worker('w').call(os.getpid), flush=True)\n"
        "threading.Timer(0.2, os._exit, (0,)).start(); worker('w').call(time.sleep, 60)"
    )
    root = Path(convkit.__file__).parents[1]
    pid = int(subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=root, check=True).stdout)
    deadline = time.monotonic() + 10
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(pid)
