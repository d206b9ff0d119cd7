"""What convkit asks of the process around it, and what it lets other libraries send."""

import os
import subprocess
import sys

import onnx
import pytest

VARIABLE = "ORT_DISABLE_TELEMETRY"
# Ends the process where onnxruntime would start, so that nothing is sent if the test fails.
WATCH = f"""
import os, runpy, sys
class Watch:
    def find_spec(self, name, *rest):
        if name == "onnxruntime":
            print(os.environ.get({VARIABLE!r}), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch())
"""


@pytest.fixture
def model(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu (x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "模型.onnx")
    return str(tmp_path / "模型.onnx")


def python(*arguments, **variables):
    env = {name: value for name, value in os.environ.items() if name != VARIABLE} | variables
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, check=True).stdout.strip()


@pytest.mark.parametrize(("given", "found"), [({}, b"1"), ({VARIABLE: "0"}, b"0")])
def test_telemetry_is_off_before_onnxruntime_starts_unless_the_user_chose(model, given, found):
    assert (
        python("-c", WATCH + "import convkit; convkit.load(sys.argv[1]); import onnxruntime", model, **given) == found
    )


def test_a_reproducer_turns_telemetry_off_by_itself(model):
    from convkit.mapping import reproduce

    code = WATCH + "runpy.run_path(sys.argv[1])['run_onnx'](sys.argv[2], {}, [])"
    assert python("-c", code, reproduce.__file__, model) == b"1"


def test_jupyterlab_inherits_the_variable_and_gets_no_other(tmp_path):
    code = (
        "import os, sys; had = set(os.environ); os.execve = lambda _, __, env: print(*set(env) - had);"
        "from convkit.cli import main; main(['lab', sys.argv[1]])"
    )
    assert python("-c", code, str(tmp_path)).splitlines()[-1] == VARIABLE.encode()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_is_not_utf_8_gets_the_whole_report(model, encoding):
    shown = python("-m", "convkit", "inspect", model, PYTHONIOENCODING=encoding, **{VARIABLE: "1"})
    assert rb"\u6a21\u578b.onnx -> MNN" in shown and b"onnx.Relu" in shown
