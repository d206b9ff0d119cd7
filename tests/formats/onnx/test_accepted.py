"""What onnxruntime runs, convkit loads, and computes the same from."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import convkit as ck

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
W = np.eye(3, dtype=np.float32) * 2
HABITS = {}


def habit(function):
    return HABITS.setdefault(function.__name__, function)


def plain():
    text = "g (float[2,3] x) => (float[2,3] y) { a = MatMul (x, w)  b = Relu (a)  y = Add (a, b) }"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return model


def declare_weight(model):
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3, 3]))


@habit
def unsorted_nodes(model):
    model.graph.node.reverse()


@habit
def no_graph_name(model):
    model.graph.ClearField("name")


@habit
def no_output_type(model):
    model.graph.output[0].ClearField("type")


@habit
def no_input_shape(model):
    model.graph.input[0].type.tensor_type.ClearField("shape")


@habit
def minus_one_sizes(model):
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = -1


@habit
def wrong_output_shape(model):
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 7


@habit
def weights_as_inputs(model):
    declare_weight(model)


@habit
def old_ir_and_opset(model):
    declare_weight(model)
    model.ir_version, model.opset_import[0].version = 3, 7


@habit
def old_ir_without_declared_weights(model):
    model.ir_version = 3


@habit
def sparse_weight(model):
    del model.graph.initializer[:]
    values, at = numpy_helper.from_array(np.full(3, 2, "f"), "w"), numpy_helper.from_array(np.array([0, 4, 8]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [3, 3]))


@habit
def sparse_weight_as_input(model):
    sparse_weight(model)
    declare_weight(model)


@habit
def domain_spelled_out(model):
    model.opset_import[0].domain = "ai.onnx"
    for node in model.graph.node:
        node.domain = "ai.onnx"


@habit
def domain_spelled_out_on_nodes(model):
    model.graph.node[0].domain = "ai.onnx"


@habit
def domain_spelled_out_in_imports(model):
    model.opset_import[0].domain = "ai.onnx"


@habit
def imports_twice_and_unused(model):
    model.opset_import.extend([helper.make_opsetid("", 17), helper.make_opsetid("other", 1)])


@habit
def domain_not_imported(model):
    model.graph.node[1].CopyFrom(helper.make_node("Gelu", ["a"], ["b"], domain="com.microsoft"))


@habit
def own_domain_not_imported(model):
    model.opset_import[0].CopyFrom(helper.make_opsetid("com.microsoft", 1))


@habit
def weight_twice(model):
    model.graph.initializer.append(numpy_helper.from_array(W + 1, "w"))


@habit
def unused_weight_and_node(model):
    model.graph.initializer.append(numpy_helper.from_array(np.array(["text"]), "unused"))
    model.graph.node.append(helper.make_node("Neg", ["x"], ["dead"]))


@habit
def constant_that_is_an_input_too(model):
    del model.graph.initializer[:]
    model.graph.node.append(helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W)))
    declare_weight(model)


@habit
def constant_that_is_a_weight_too(model):
    model.graph.node.append(helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W + 1)))


@habit
def outputs_that_repeat_or_are_given(model):
    model.graph.output.extend([model.graph.output[0], model.graph.input[0]])
    model.graph.output.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3, 3]))


@habit
def stale_inner_values(model):
    model.graph.value_info.extend(helper.make_tensor_value_info(name, 1, [9]) for name in ("a", "a", "gone", ""))


@habit
def odd_names(model):
    model.graph.node[0].name, model.graph.node[1].name = "层 $1$", "a"
    model.graph.node[2].output[0] = model.graph.output[0].name = "y:0/<b>\n"


@habit
def names_that_are_not_utf8(model):
    model.graph.node[0].name = model.graph.name = model.doc_string = "QQQQ"
    model.graph.node[1].output[0] = model.graph.node[2].input[1] = "QQQQ"
    model.ParseFromString(model.SerializeToString().replace(b"QQQQ", "卷积".encode("gbk")))


@habit
def empty_optional_ends(model):
    model.graph.node[1].CopyFrom(helper.make_node("Dropout", ["a", "", ""], ["b", ""]))


@habit
def op_of_onnxruntime_in_the_own_domain(model):
    model.opset_import[0].version = 11
    model.graph.node[1].CopyFrom(helper.make_node("LayerNormalization", ["a", "scale"], ["b"]))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(3, "f"), "scale"))


@habit
def output_of_a_constant(model):
    model.graph.node.append(helper.make_node("Constant", [], ["c"], value_ints=[1, 2]))
    model.graph.output.append(helper.make_empty_tensor_value_info("c"))


def check(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    source = ck.load(path)
    assert [value.name for value in source.graph.inputs] == ["x"]
    for ours, theirs in zip(source.run({"x": X}), session.run(None, {"x": X}), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return source


@pytest.mark.parametrize("name", HABITS)
def test_an_exporters_habit_changes_nothing(name, tmp_path):
    model = plain()
    HABITS[name](model)
    path = tmp_path / "Model (1) $é.ONNX"
    path.write_bytes(model.SerializeToString())
    source = check(path)
    if name != "domain_not_imported":
        assert not ck.map(source).gaps
        assert source.graph.outputs[0].dims is not None or name == "no_input_shape"


@pytest.mark.parametrize("store", ["models--a--b/blobs", "blobs/aa"])
def test_external_data_is_found_in_the_hubs_cache(store, tmp_path):
    onnx.save(plain(), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx_data", size_threshold=0)
    snapshot = tmp_path / "hub/models--a--b/snapshots/abc/onnx"
    for folder in (snapshot, tmp_path / "hub" / store):
        folder.mkdir(parents=True)
    for index, name in enumerate(("m.onnx", "m.onnx_data")):
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / "hub" / store / f"{index}"))
    check(snapshot / "m.onnx")


def test_external_data_is_found_beside_the_file_that_a_link_leads_to(tmp_path):
    (tmp_path / "store").mkdir()
    onnx.save(plain(), tmp_path / "store/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name in ("m.onnx", "m.data"):
        (tmp_path / name).symlink_to(tmp_path / "store" / name)
    check(tmp_path / "m.onnx")
