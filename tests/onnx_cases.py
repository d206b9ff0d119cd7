"""Small ONNX models from text, and a way to run them without convkit."""

import numpy as np
import onnx
import onnxruntime


def model(text, opset=18, **weights):
    """`text` is a graph without its name. Each node is named after its first output."""
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    for node in made.graph.node:
        node.name = node.name or f"{node.output[0]}_node"
    return made


def saved(made, path):
    onnx.save(made, path)
    return path


def run(made, **feeds):
    file = made.SerializeToString() if isinstance(made, onnx.ModelProto) else str(made)
    return onnxruntime.InferenceSession(file).run(None, feeds)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ops(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def mlp(batch="batch", activation="Relu", last="Tanh"):
    text = f"""(float[{batch}, 64] x) => (float[{batch}, 8] y) {{
        a = MatMul(x, w1)  b = Add(a, b1)  c = {activation}(b)  d = MatMul(c, w2)  e = {last}(d)  y = MatMul(e, w3)
    }}"""
    weights = {"w1": normal(64, 64) / 8, "b1": normal(64), "w2": normal(64, 64, seed=1) / 8, "w3": normal(64, 8)}
    return model(text, **weights)
