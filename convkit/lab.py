"""`convkit lab`: a working copy of the notebooks, opened in JupyterLab."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convkit.system.errors import ConvkitError
from convkit.system.files import PathLike, as_path
from convkit.system.writer import staged

FIRST = "01_quickstart.ipynb"
_ANNOUNCEMENTS = "@jupyterlab/apputils-extension:announcements"
# JupyterLab would otherwise ask outside hosts for news, updates and extensions.
_OFFLINE = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def copy_notebooks(folder: PathLike) -> Path:
    """Copy the notebooks that `folder` lacks. One that is there is never touched."""
    package = Path(__file__).parent
    shipped = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    destination = as_path(folder).absolute()
    try:
        for notebook in shipped.rglob("*.ipynb"):
            copy = destination / notebook.relative_to(shipped)
            if ".ipynb_checkpoints" not in notebook.parts and not os.path.lexists(copy):
                with staged(copy) as scratch:
                    shutil.copyfile(notebook, scratch)
    except OSError as error:
        raise ConvkitError(f"Cannot copy the notebooks to {destination}: {error.strerror}.") from error
    return destination


def launch(folder: PathLike, jupyter_arguments: Sequence[str]) -> int:
    """Become JupyterLab, on the first notebook."""
    destination = copy_notebooks(folder)
    command = [sys.executable, "-m", "convkit.lab", f"--ServerApp.root_dir={destination}", *_OFFLINE]
    command.append(f"--LabApp.default_url=/lab/tree/{FIRST}")
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in jupyter_arguments:
        command.append("--allow-root")  # as in a container, where there is no other user
    # The kernel is started as `python`, which must be this one even if its venv is not activated.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    print(f"The notebooks are in {destination}", flush=True)
    os.execve(sys.executable, [*command, *jupyter_arguments], os.environ | {"PATH": path})


def _without_news_prompt(handler: object, page: dict[str, Any]) -> dict[str, Any]:
    """No option of JupyterLab's keeps it from asking whether to fetch news."""
    return page | {"disabledExtensions": [*page.get("disabledExtensions", ()), _ANNOUNCEMENTS]}


if __name__ == "__main__":
    from jupyterlab.labapp import LabApp

    LabApp.serverapp_config = LabApp.serverapp_config | {"tornado_settings": {"page_config_hook": _without_news_prompt}}
    LabApp.launch_instance()
