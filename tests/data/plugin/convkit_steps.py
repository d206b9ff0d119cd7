"""A route from `.steps` files, which name one NumPy function a line, and a runtime on onnx's own evaluator."""

import numpy as np

from convkit.comparison.cases import as_feeds
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.origin import Origin
from convkit.mapping.route import Route
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Case, GraphSource
from convkit.runtimes.runtime import Runtime, Session

RULES = RuleSet()
RULES.rule("steps.tanh")(lambda g, x: g.Tanh(x))
RULES.rule("steps.exp")(lambda g, x: g.Exp(x))


class Steps(GraphSource):
    format = "steps"
    default_target = "onnx"

    def __init__(self, path):
        values, nodes = [Value("x", np.dtype("float32"), (8,))], []
        for line, name in enumerate(path.read_text().split(), 1):
            values.append(values[0].like(f"step{line}"))
            nodes.append(
                Node(f"step{line}", f"steps.{name}", (values[-2],), {}, (values[-1],), Origin.at(str(path), line))
            )
        super().__init__(path.name, Graph(values[:1], nodes, values[-1:], ["y"]))

    def cases(self, inputs=None):
        example = np.linspace(-2, 2, 8, dtype="float32")
        return [Case("example", as_feeds(self.graph.inputs, example if inputs is None else inputs))]

    def run(self, feeds):
        return list(self.trace(feeds, {self.graph.outputs[0].name}).values())

    def trace(self, known, names):
        values = dict(known)
        for node in self.graph.nodes:
            if node.name not in values and node.args[0].name in values:
                values[node.name] = getattr(np, node.op.removeprefix("steps."))(values[node.args[0].name])
        return {name: values[name] for name in names}


class StepsToOnnx(Route):
    name = "steps_onnx"
    framework = "NumPy"
    source_format, target_format = "steps", "onnx"
    source_suffixes, target_suffix = (".steps",), ".onnx"
    opsets, default_opset = range(13, 22), 18

    def claims(self, request):
        return request.path is not None and request.path.suffix == ".steps"

    def load(self, request):
        return Steps(request.path)

    def rules(self):
        return RULES

    def map(self, source, options):
        from convkit.formats.onnx.builder import OnnxBuilder
        from convkit.formats.onnx.target import OnnxTarget
        from convkit.mapping.dispatch import Toolkit, dispatch

        draft = dispatch(source.graph, Toolkit(OnnxBuilder, RULES, options.overrides, self.opsets), options.opset)
        return OnnxTarget(source.graph, draft, options.opset)


class Evaluation(Session):
    def __init__(self, path):
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(str(path))

    def run(self, feeds, outputs):
        RUNTIME.runs += 1
        return self.evaluator.run(list(outputs), feeds)


class Evaluator(Runtime):
    name = "evaluator"
    format = "onnx"
    runs = 0

    def open(self, path, options):
        return Evaluation(path)


ROUTE, RUNTIME = StepsToOnnx(), Evaluator()
