import subprocess
import sys
import textwrap

import pytest

import convkit as ck


@pytest.fixture
def project(tmp_path):
    """Write files, named by keyword with `__` between folders, and map the folder."""

    def make(rules=(), **files):
        for name, text in files.items():
            path = tmp_path / "source" / (name.replace("__", "/").replace("INIT", "__init__") + ".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text), encoding="utf-8")
        return ck.map(ck.load(tmp_path / "source"), rules=rules)

    return make


@pytest.fixture
def translate(project):
    def make(text):
        conversion = project(model=text)
        assert not conversion.gaps
        return conversion.target.files["model.py"].after

    return make


@pytest.fixture
def run_without_torch():
    def run(code, folder):
        blocked = "import sys; sys.modules['torch'] = sys.modules['convkit'] = None\n"
        done = subprocess.run([sys.executable, "-c", blocked + code], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
