"""A conversion keeps to a profile, or lists what does not."""

from itertools import permutations
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from convkit.formats.onnx import kernels
from convkit.formats.onnx.profiles import shipped
from convkit.formats.onnx.substitutes import SUBSTITUTES
from convkit.runtimes.openvino import child
from tests.onnx_cases import mlp, model, normal, ops, run
from tests.torch_cases import assert_file_matches, load

EVERY = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
SPECIAL = {
    "And": "p = Less(x, z) q = Less(z, c6) r = And(p, q) y = Cast<to=1>(r)",
    "Or": "p = Less(x, z) q = Less(z, c6) r = Or(p, q) y = Cast<to=1>(r)",
    "BatchNormalization": "y = BatchNormalization(x, c4, c4, c4, c4)",
    "Clip": "lo = Constant<value_float=0.>() hi = Constant<value_float=6.>() y = Clip(x, lo, hi)",
    "DepthToSpace": 'a = DepthToSpace<blocksize=2>(x) b = DepthToSpace<blocksize=2, mode="CRD">(z) y = Add(a, b)',
    "Einsum": 'y = Einsum<equation="bcij,bckj->bki">(x, z)',
    "Expand": "s = Constant<value_ints=[2, 1, 1, 1, 1]>() y = Expand(x, s)",
    "Gather": "i = Constant<value_int=-1>() y = Gather<axis=2>(x, i)",
    "Gemm": "a = Flatten(x) b = Flatten(z) y = Gemm<transB=1, alpha=0.5>(a, b)",
    "InstanceNormalization": "y = InstanceNormalization(x, c4, c4)",
    "LayerNormalization": "y = LayerNormalization(x, c6, c6)",
    "MatMul": "w = Constant<value=float[6, 1] {1, 2, 3, 4, 5, 6}>() y = MatMul(x, w)",
    "Pow": "e = Constant<value_float=3.>() y = Pow(x, e)",
    "ReduceMean": "a = Constant<value_ints=[-1, 2]>() y = ReduceMean<keepdims=0>(x, a)",
    "Split": "a, y = Split<axis=3, num_outputs=2>(x)",
    "Squeeze": "a = Constant<value_ints=[2]>() m = ReduceMax(x, a) y = Squeeze(m, a)",
    "Unsqueeze": "a = Constant<value_ints=[-2]>() y = Unsqueeze(x, a)",
}
SPECIAL |= {op: f"y = {op}(x, z)" for op in ("Add", "Sub", "Div", "Max", "Min", "Sum")}
SPECIAL |= {op: f"r = {op}(x, z) y = Cast<to=1>(r)" for op in ("Less", "Greater")}
SPECIAL |= {"IsNaN": "s = Sqrt(x) r = IsNaN(s) y = Cast<to=1>(r)"}


@pytest.mark.parametrize(
    ("op", "way"), [(op, way) for op, ways in SUBSTITUTES.items() for way in range(len(ways))], ids=str
)
def test_each_substitute_computes_its_op(op, way, tmp_path, monkeypatch):
    monkeypatch.setitem(SUBSTITUTES, op, [SUBSTITUTES[op][way]])
    text = f"(float[n, 4, 5, 6] x, float[n, 4, 5, 6] z) => (float[] y) {{ {SPECIAL.get(op, f'y = {op}(x)')} }}"
    original = model(text, c4=np.abs(normal(4)), c6=normal(6))
    original.graph.output[0].type.tensor_type.ClearField("shape")
    path = ck.map(ck.load(original), "onnx", profile=ck.Profile(ops=EVERY - {op})).save(tmp_path / "m.onnx")
    assert op not in ops(path)
    for scale in (1, 100):
        feeds = {"x": normal(3, 4, 5, 6) * scale, "z": normal(3, 4, 5, 6, seed=1)}
        np.testing.assert_allclose(run(path, **feeds)[0], run(original, **feeds)[0], 1e-4, 2e-6 * scale, strict=True)


@pytest.mark.parametrize("opset", [11, 17, 20])
def test_a_torch_model_is_rewritten_in_a_few_ops(opset, tmp_path):
    nn = torch.nn
    net = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Hardswish(), nn.Softmax(-1)).eval()
    allowed = {"MatMul", "Add", "Sub", "Mul", "Div", "Sqrt", "Exp", "Max", "Min", "ReduceSum", "ReduceMax"}
    source = ck.load(net, torch.randn(2, 8), dynamic_shapes={0: "batch"})
    conversion = ck.map(source, opset=opset, profile=ck.Profile(ops=allowed))
    assert ck.verify(conversion).ok and ops(conversion.save(tmp_path / "m.onnx")) <= allowed
    assert_file_matches(tmp_path / "m.onnx", net, torch.randn(5, 8))


def test_a_paddle_model_keeps_to_a_profile(tmp_path):
    folder = Path(__file__).parents[2] / "data" / "paddle" / "models" / "transformer_pir"
    profile = ck.Profile(ops=EVERY - {"LayerNormalization", "Softmax", "Relu", "Erf"})
    assert ck.convert(folder, tmp_path / "m.onnx", profile=profile, reference=folder / "io.npz").ok
    assert ops(tmp_path / "m.onnx") <= set(profile.ops)


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        (ck.Profile(ops=["Add", "Cast", "Unsqueeze"]), "needs Sin"),
        (ck.Profile(dtypes=[torch.float32]), "on float64"),
        (ck.Profile(max_rank=2), "allows 2 axes"),
        (ck.Profile(dynamic=False), "only fixed sizes"),
    ],
)
def test_what_cannot_be_rewritten_is_a_gap_with_its_line(profile, words, tmp_path):
    source = load(lambda x: (x.sin() + 1).unsqueeze(0).double(), torch.randn(2, 3), dynamic_shapes={0: "batch"})
    conversion = ck.map(source, profile=profile)
    assert words in conversion.gaps[0].reason and "x.sin()" in conversion.gaps[0].origin.text
    with pytest.raises(ck.UnmappedError):
        conversion.save(tmp_path / "m.onnx")


def test_fusing_does_not_leave_the_profile():
    source = ck.load("demo")
    assert ck.optimize(ck.map(source)).fused
    with pytest.raises(ck.ConvkitError, match=r"within its profile: it needs com\.microsoft"):
        ck.optimize(ck.map(source, profile="openvino"))


def test_a_copied_output_counts_as_an_op():
    source = ck.load(model("(float[2] x) => (float[2] y, float[2] z) { y = Relu(x) z = Identity(y) }"))
    assert "'z' is a copy" in ck.map(source, "onnx", profile=ck.Profile(ops=["Relu"])).gaps[0].reason


def test_a_profile_that_cannot_be_meant_is_refused():
    source = ck.load(mlp())
    for options, words in [
        ({"to": "onnx", "profile": "tpu"}, "'openvino'"),
        ({"to": "onnx", "profile": ck.Profile(ops=["Matmul"])}, "Did you mean MatMul"),
        ({"profile": "openvino"}, "takes no option profile"),
    ]:
        with pytest.raises(ck.ConvkitError, match=words):
            ck.map(source, **options)


def test_the_stored_kernels_are_onnxruntimes_own():
    assert kernels.TABLE.read_text() == kernels.installed(), "run: python -m convkit.formats.onnx.kernels"


def test_the_mobile_profiles_are_read_from_onnxruntimes_lists():
    assert {"Conv", "ArgMax"} <= set(shipped()["coreml"].ops) and "Erf" not in shipped()["nnapi"].ops


def test_the_openvino_profile_lists_what_openvino_reads(tmp_path):
    read, helper = set(EVERY), onnx.helper
    for op in EVERY:
        schema = onnx.defs.get_schema(op)
        ends = [[helper.make_tensor_value_info(name, 1, [1, 1, 2, 2])] for name in "xy"]
        graph = helper.make_graph([helper.make_node(op, ["x"] * max(1, schema.min_input), ["y"])], "g", *ends)
        opset = helper.make_opsetid("", schema.since_version - schema.deprecated)
        onnx.save(helper.make_model(graph, opset_imports=[opset]), path := tmp_path / f"{op}.onnx")
        try:
            child().call("convkit.runtimes.openvino_engine:run", str(path), {}, [])
        except ck.ConvkitError as error:
            read -= {op} if "No conversion rule" in str(error) else set()
    child().close()
    assert read == set(shipped()["openvino"].ops)


def computed(path):
    """The types of a file's inputs and of all that its nodes make."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    made = {name for node in graph.node for name in node.output}
    return [
        v.type.tensor_type for v in (*graph.input, *(v for v in (*graph.value_info, *graph.output) if v.name in made))
    ]


@pytest.mark.parametrize("opset", [13, 18])
def test_int64_that_is_known_to_fit_becomes_int32(opset, tmp_path):
    table = torch.randn(9, 4)

    def lookup(ids):
        ids = ids.long()[:, 1:].transpose(0, 1)
        return torch.nn.functional.embedding(ids, table) * (ids != 0).unsqueeze(-1).float() + ids.float().mean()

    ids, profile = torch.randint(0, 9, (2, 5), dtype=torch.int32), ck.Profile(dtypes=["float32", "int32", "bool"])
    conversion = ck.map(load(lookup, ids), opset=opset, profile=profile)
    assert ck.verify(conversion).ok
    path = conversion.save(tmp_path / "m.onnx")
    assert onnx.TensorProto.INT64 not in {each.elem_type for each in computed(path)}
    assert_file_matches(path, lookup, ids.flip(1))


@pytest.mark.parametrize("body", ["b = Mul(a, a)", "c = Constant<value_int=4294967296>() b = Max(a, c)"])
def test_int64_that_may_not_fit_stays_a_gap(body):
    source = ck.load(model(f"(int32[3] x) => (float[3] y) {{ a = Cast<to=7>(x) {body} y = Cast<to=1>(b) }}"))
    assert "on int64" in ck.map(source, "onnx", profile=ck.Profile(dtypes=["float32", "int32"])).gaps[0].reason


@pytest.mark.parametrize("order", [*permutations(range(5))][1::7], ids=str)
def test_any_transpose_of_five_axes_is_done_in_four(order, tmp_path):
    text = f"""(float[n, 120] x) => (float[?, 8] y) {{
        a = Reshape(x, split) b = Transpose<perm={list(order)}>(a) y = Reshape(b, joined)
    }}"""
    original = model(text, split=[-1, 2, 3, 4, 5], joined=[-1, 8])
    path = ck.map(ck.load(original), "onnx", profile=ck.Profile(max_rank=4)).save(tmp_path / "m.onnx")
    assert max(len(each.shape.dim) for each in computed(path)) <= 4
    np.testing.assert_array_equal(run(path, x=normal(3, 120))[0], run(original, x=normal(3, 120))[0], strict=True)


@pytest.mark.parametrize("dynamic", [None, {0: "batch"}])
def test_shuffles_and_attention_heads_keep_to_four_axes(dynamic, tmp_path):
    def shuffled(x):
        x = x.view(x.shape[0], 2, 3, 4, 6).transpose(1, 2).reshape(x.shape[0], 6, 24)
        heads = x.reshape(x.shape[0], 6, 3, 2, 4).permute(2, 0, 3, 1, 4)
        return heads[0] @ heads[1].transpose(-1, -2) @ heads[2]

    conversion = ck.map(load(shuffled, torch.randn(2, 6, 4, 6), dynamic_shapes=dynamic), profile=ck.Profile(max_rank=4))
    assert ck.verify(conversion).ok
    path = conversion.save(tmp_path / "m.onnx")
    assert max(len(each.shape.dim) for each in computed(path)) <= 4
    assert_file_matches(path, shuffled, torch.randn(5 if dynamic else 2, 6, 4, 6))
