"""Fetch a file from the Hub, with progress that can be cancelled and errors that name their cause."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub import errors
from huggingface_hub.file_download import repo_folder_name
from tqdm import tqdm

from convkit.system.errors import Cancelled, ConvkitError, first_line
from convkit.system.progress import stage
from convkit.system.quiet import without_logs, without_warnings

GATED = "the model is gated. Accept its terms on its Hub page, then log in with: hf auth login"
PROBE_SECONDS = 30
_MEGABYTE = 10**6
_lock = threading.Lock()
_settings: list[bool] = []
"""For each thread that talks to the Hub, the user's own setting for telemetry."""


@contextmanager
def quiet_client() -> Iterator[None]:
    """No logs or telemetry from the Hub's client. It takes no turn, so a slow Hub keeps no other work waiting."""
    with _lock:
        _settings.append(_settings[0] if _settings else hf.constants.HF_HUB_DISABLE_TELEMETRY)
        hf.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        with without_warnings(), without_logs("transformers", "huggingface_hub"):
            yield
    finally:
        with _lock:
            hf.constants.HF_HUB_DISABLE_TELEMETRY = _settings.pop() or bool(_settings)


def download(model_id: str, name: str, **options: Any) -> Path | None:
    """The file in the Hub's cache; None if the model has no such file. `options` go to `hf_hub_download`."""
    try:
        with quiet_client(), _metered(f"Downloading {name}, in MB") as meter:
            return Path(hf.hf_hub_download(model_id, name, tqdm_class=meter, **options))
    except Cancelled:
        raise
    except Exception as error:  # those of the disk, of the client, and of its two transports
        uncached = isinstance(error, errors.LocalEntryNotFoundError) and not options.get("local_files_only")
        # A mirror of the Hub may answer 404 without the header that the client tells a missing file by.
        if (isinstance(error, errors.EntryNotFoundError) and not uncached) or status_of(
            error.__cause__ or error
        ) == 404:
            return None
        raise ConvkitError(f"Cannot load {model_id}: {_why(name, error.__cause__ or error, error)}") from error


def commit_of(model_id: str, revision: str | None) -> str:
    """What a branch or a tag stands for now; for the cache, if the Hub does not answer. Empty if neither knows."""
    with suppress(Exception), quiet_client():  # one request with no retries, so that no network is no long wait
        return str(hf.model_info(model_id, revision=revision, timeout=PROBE_SECONDS).sha)
    with suppress(OSError, ValueError):
        cached = Path(hf.constants.HF_HUB_CACHE, repo_folder_name(repo_id=model_id, repo_type="model"))
        branch = cached / "refs" / (revision or "main")
        return branch.read_text() if branch.is_file() else revision or ""
    return ""


def file_if_any(model_id: str, name: str, revision: str | None) -> Path | None:
    """A file that few models have; the cache's, if the Hub does not answer at once."""
    offline = True
    with suppress(Exception), quiet_client():
        hf.get_hf_file_metadata(hf.hf_hub_url(model_id, name, revision=revision), timeout=PROBE_SECONDS)
        offline = False
    with suppress(ConvkitError):
        return download(model_id, name, revision=revision, local_files_only=offline)
    return None


def status_of(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _why(name: str, cause: BaseException, error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return GATED
    if status := status_of(cause):
        advice = " For a private model, log in with: hf auth login" if status in (401, 403) else ""
        return f"the Hugging Face Hub answered HTTP {status} for {name}.{advice}"
    if "Timeout" in type(cause).__name__ + type(error).__name__:
        return (
            f"the download of {name} stalled: the Hugging Face Hub stopped sending. Check the network, and try again."
        )
    return f"the download of {name} failed: {first_line(error)}"


@contextmanager
def _metered(label: str) -> Iterator[Any]:
    """A class of progress bar that draws nothing, and advances a stage by the megabyte."""
    owner, reported = threading.get_ident(), 0
    advance: Callable[[], None] | None = None

    class Meter(tqdm):
        def __init__(self, **options: Any) -> None:
            nonlocal advance
            super().__init__(**options | {"disable": True})
            self.received = options.get("initial", 0)
            advance = advance or stack.enter_context(stage(label, (options.get("total") or 0) // _MEGABYTE))

        def update(self, n: float = 1) -> None:
            nonlocal reported
            self.received += n
            # The client's own threads cannot pass an exception on.
            with suppress(*([] if threading.get_ident() == owner else [Cancelled])):
                while advance and reported < self.received // _MEGABYTE:
                    reported += 1
                    advance()

    with ExitStack() as stack:
        yield Meter
