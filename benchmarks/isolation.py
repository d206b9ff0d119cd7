"""Judge each of many models in a child process, so that a crash or a hang costs only that one."""

import json
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

UNFIT = "does not count"
_PREPARING_SECONDS = 5


@contextmanager
def preparing() -> Iterator[None]:
    """Building a model and running it in torch. One that takes long over that is not small, and does not count."""
    signal.setitimer(signal.ITIMER_VIRTUAL, _PREPARING_SECONDS)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def apart(judge: Callable[[], tuple[str, str]], seconds: float) -> tuple[str, str]:
    """The verdict and the detail that `judge` gives, if that takes no more than so many seconds of a processor."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def run() -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        theirs.send(judge())

    child = context.Process(target=run)
    child.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGVTALRM:
            return UNFIT, "it is not small"
        return ("too slow", f"over {seconds:.0f} s") if child.exitcode == -signal.SIGPROF else ("crashed", "")
    finally:
        child.kill()
        child.join()


class Log:
    """Verdicts by name, kept in a file if there is one, so that a run can go on where the last one stopped."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.rows = {name: (verdict, detail) for name, verdict, detail in map(json.loads, lines)}

    def add(self, name: str, verdict: str, detail: str) -> None:
        self.rows[name] = verdict, detail
        if self.path:
            with self.path.open("a") as file:
                print(json.dumps([name, verdict, detail]), file=file)


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:400]
