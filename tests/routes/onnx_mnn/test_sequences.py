"""Sequences and control flow, against onnxruntime."""

import random
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

import convkit as ck

MODELS = sorted((Path(__file__).parents[2] / "data/onnx-sequences").iterdir())


def load(text, **inputs):
    return ck.load(parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), inputs or None)


def check(source, *others):
    """`others` go through one loaded module, in which MNN keeps what it has worked out about shapes."""
    conversion = ck.map(source)
    parity = ck.verify(conversion)
    assert parity.ok, parity
    runner = conversion.target.runner()
    for feeds in others:
        for ours, theirs in zip(runner.run(feeds), source.run(feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, strict=True)
    runner.close()
    return conversion


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_sequence_model(folder):
    stored = np.load(folder / "io.npz")
    source = ck.load(folder / "model.onnx", {key[3:]: stored[key] for key in stored if key.startswith("in.")})
    parity = ck.verify(ck.map(source))
    if folder.name == "split_int64_large":
        assert not parity.ok and "does not fit the int32" in repr(parity)
    else:
        assert parity.ok and all(layer.ok for layer in parity.layers), parity
        np.testing.assert_allclose(parity.outputs[0].tensors()[1], stored["out.0"], 1e-6, strict=True)


def test_only_dynamic_sequences_stay_tensor_arrays():
    def saved_ops(name):
        conversion = ck.map(ck.load(MODELS[0].parent / name / "model.onnx"))
        assert "mnn.TensorArrayRead" in ck.inspect(conversion).ops["onnx.SequenceAt"].becomes
        return {node.op for node in conversion.target.graph.nodes}

    assert saved_ops("at_negative_uneven") == {"mnn.StridedSlice"}
    assert "mnn.TensorArrayRead" in saved_ops("at_runtime_index")


def test_a_sequence_as_the_models_output_is_a_gap():
    gaps = ck.map(load("g (float[4] x) => (seq(float[1]) s) { s = SplitToSequence (x) }")).gaps
    assert [(gap.op, "is a sequence" in gap.reason) for gap in gaps] == [("onnx.SplitToSequence", True)]


@pytest.mark.parametrize(("name", "code"), [("float", 1), ("int64", 7), ("bool", 9), ("uint8", 2), ("float16", 10)])
def test_a_loop_appends_scalars_of_any_type(name, code):
    source = load(
        f"""g ({name}[6] x, int64 n) => ({name}[?] y, int64 size) {{
            e = SequenceEmpty <dtype = {code}> ()
            s = Loop (n, "", e) <body = b (int64 i, bool c, seq({name}) a) => (bool d, seq({name}) z) {{
                d = Identity (c)  v = Gather (x, i)  z = SequenceInsert (a, v)
            }}>
            y = ConcatFromSequence <axis = 0, new_axis = 1> (s)
            size = SequenceLength (s)
        }}""",
        x=(x := np.array([3, 0, 4, 1, 0, 9]).astype(name.replace("float", "float32") if code == 1 else name)),
        n=np.array(4),
    )
    check(source, *({"x": x, "n": np.array(n)} for n in (1, 2, 6, 1)))


def test_sequences_pass_through_an_if_inside_a_loop():
    source = load(
        """g (float[N,2] x, int64 n) => (float[?,2] y, int64[?] sizes) <int64 two = {2}, int64 zero = {0}> {
            first = SplitToSequence (x, two)
            s, sizes = Loop (n, "", first) <body =
              b (int64 i, bool c, seq(float) a) => (bool d, seq(float) z, int64 k) {
                d = Identity (c)  m = Mod (i, two)  even = Equal (m, zero)
                z = If (even) <
                    then_branch = t () => (seq(float) p) {
                        v = SequenceAt (a, zero)  w = Neg (v)  p = SequenceInsert (a, w) },
                    else_branch = f () => (seq(float) q) { q = SequenceErase (a, zero) }>
                k = SequenceLength (z)
            }>
            y = ConcatFromSequence <axis = -2> (s)
        }""",
        x=(x := np.arange(10, dtype=np.float32).reshape(5, 2)),
        n=np.array(5),
    )
    check(source, {"x": x, "n": np.array(0)}, {"x": x[:1], "n": np.array(4)}, {"x": x, "n": np.array(3)})


def test_a_while_loop_stacks_its_counter_and_grows_its_state():
    source = load(
        """g (float[2] x, float top) => (float[?] y, int64[?] steps, float[?] sums) <bool yes = {1}> {
            y, steps, sums = Loop ("", yes, x) <body =
              b (int64 i, bool c, float[2] a) => (bool d, float[?] z, int64 j, float t) {
                z = Concat <axis = 0> (a, x)  t = ReduceSum <keepdims = 0> (z)  d = Less (t, top)  j = Identity (i)
            }>
        }""",
        x=(x := np.float32([1, 2])),
        top=np.array(14, np.float32),
    )
    check(source, {"x": x, "top": np.array(0, np.float32)}, {"x": x * 2, "top": np.array(30, np.float32)})


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_at_run_time_positions(seed):
    chance, lines, length, limits = random.Random(seed), ["s0 = SplitToSequence (x, cuts)"], 3, []
    for step in range(6):
        grow = length == 0 or chance.random() < 0.5 or step == 5
        limits.append((-length, length if grow else length - 1))
        lines.append(f"s{step + 1} = Sequence{'Insert' if grow else 'Erase'} (s{step}, {'x, ' * grow}p{step})")
        length += 1 if grow else -1
    limits.append((-length, length - 1))

    def feeds():
        positions = {f"p{index}": np.array(chance.randint(*limit)) for index, limit in enumerate(limits)}
        return {
            "x": np.float32([chance.random() for _ in range(6)]),
            "cuts": np.array(chance.sample([1, 2, 3], 3)),
            **positions,
        }

    inputs = ", ".join(f"int64 p{index}" for index in range(7))
    body = "\n".join([*lines, "y = ConcatFromSequence <axis = 0> (s6)", "z = SequenceAt (s6, p6)"])
    source = load(f"g (float[6] x, int64[3] cuts, {inputs}) => (float[?] y, float[?] z) {{ {body} }}", **feeds())
    check(source, *(feeds() for _ in range(12)))
