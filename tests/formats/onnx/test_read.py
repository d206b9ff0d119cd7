import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from convkit import ConvkitError
from convkit.formats.onnx.read import open_model, opset_of, read_graph
from convkit.formats.onnx.write import outline
from convkit.runtimes.onnxruntime import OrtSession

FUZZER = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/mnn_fuzz_reader.py"))
WEIGHT = np.arange(4096, dtype=np.float32).reshape(64, 64)


def parse(text, imports='"": 18'):
    return parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> {text}")


def product():
    model = parse("g (float[N,64] x) => (float[N,64] y) { y = MatMul (x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/m.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="m.data")
    return path


def refusal(path, model=None):
    if model is not None:
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    with pytest.raises(ConvkitError) as caught:
        read_graph(open_model(path), path.parent, name=str(path))
    assert str(path) in str(caught.value)
    return str(caught.value)


def test_a_graph_with_branches_and_functions_is_written_back():
    model = parser.parse_model(FUZZER["NETWORK"])
    before = model.SerializeToString()
    graph = read_graph(model)
    assert model.SerializeToString() == before
    assert graph.nodes[0].op == "onnx.Conv" and graph.nodes[1].kwargs["kernel_shape"] == [2, 2]
    assert graph.nodes[1].outputs[0].type == "float32[N, 2, 2, 2]"
    written = outline(graph, opset_of(model))
    written.check()
    feeds = {"x": np.random.default_rng(0).normal(size=(3, 1, 4, 4)).astype(np.float32), "c": np.array(False)}
    np.testing.assert_allclose(OrtSession(written.model.SerializeToString()).run(feeds), OrtSession(before).run(feeds))


def test_nodes_out_of_order_are_sorted_and_stale_shapes_ignored():
    graph = read_graph(parse("g (float[?,2] x) => (float[1,2] y) <float[1,2] a> { y = Neg (a)  a = Relu (x) }"))
    assert [(node.op, node.outputs[0].dims) for node in graph.nodes] == [
        ("onnx.Relu", ("x_0", 2)),
        ("onnx.Neg", ("x_0", 2)),
    ]


def test_types_continue_after_an_unknown_op():
    text = "g (float[2] x) => (float[2] y) { a = my.Op (x)  s = Shape (a)  y = Reshape (a, s) }"
    graph = read_graph(parse(text, '"": 18, "my": 1'))
    assert [(n.op, n.outputs[0].dtype.name) for n in graph.nodes][:2] == [("my.Op", "float32"), ("onnx.Shape", "int64")]


def test_external_weights_are_mapped_into_memory(external):
    with external.with_suffix(".data").open("ab") as file:
        file.write(bytes(1 << 20))  # a smaller file is read
    weight = read_graph(open_model(external), external.parent).nodes[0].args[1].const
    np.testing.assert_array_equal(weight, WEIGHT)
    while not isinstance(weight, np.memmap):
        weight = weight.base
    assert Path(weight.filename).name == "m.data"


def test_external_data_must_be_whole(external):
    data = external.with_name("m.data")
    data.write_bytes(data.read_bytes()[:-1])
    assert "too short" in refusal(external)
    data.unlink()
    assert "missing" in refusal(external)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_must_be_in_the_models_folder(external, tmp_path, way):
    moved = external.with_name("m.data").rename(tmp_path / "m.data")
    external.with_name("link").symlink_to(moved)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {"parent": "../m.data", "absolute": str(moved)}.get(way, way)
    assert "outside the model's folder" in refusal(external, model)


def test_broken_files_are_refused_with_the_cause(tmp_path):
    path = tmp_path / "m.onnx"
    assert "empty" in refusal(path, b"")
    assert "cut short" in refusal(path, product().SerializeToString()[:5000])
    assert "another format" in refusal(path, b"PK\x03\x04 not a model")
    assert "cycle" in refusal(path, parse("g (float[2] x) => (float[2] y) { a = Add (x, y)  y = Relu (a) }"))
    assert "nothing defines it" in refusal(path, parse("g (float[2] x) => (float[2] y) { y = Relu (z) }"))
    assert "opset 99" in refusal(path, parse("g (float[2] x) => (float[2] y) { y = Relu (x) }", '"": 99'))


def test_a_huge_claim_is_refused_before_allocating(tmp_path):
    model = product()
    model.graph.initializer[0].dims[:] = [2**30, 2**30]
    assert "more than the whole file holds" in refusal(tmp_path / "m.onnx", model)


def test_deep_nesting_and_recursion_are_refused(tmp_path):
    result = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2])]
    leaf = graph = helper.make_graph([], "leaf", [], result)
    for level in range(20):
        node = helper.make_node("If", ["c"], [f"y{level}"], then_branch=graph, else_branch=leaf)
        graph = helper.make_graph([node], "g", [], [helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, [2])])
    graph.input.extend([*result, helper.make_tensor_value_info("c", TensorProto.BOOL, [])])
    assert "nested" in refusal(tmp_path / "m.onnx", helper.make_model(graph))
    text = 'g (float[2] x) => (float[2] y) { y = my.F (x) } <domain: "my", opset_import: ["my": 1]> F (a) => (b) '
    assert "call themselves" in refusal(tmp_path / "m.onnx", parse(text + "{ b = my.F (a) }", '"": 18, "my": 1'))


def test_mutated_files_are_read_or_refused(tmp_path):
    assert FUZZER["fuzz"](400, tmp_path).keys() == {"read", "refused"}
