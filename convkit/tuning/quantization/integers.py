"""int8 and int4: each weight gets the fastest scheme whose own error is small on the values that were seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convkit.comparison.agreement import unmasked
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.execute import execute
from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Array, Graph, Node, Value
from convkit.mapping.draft import Draft, Mapping
from convkit.mapping.loss import IN_INT4, IN_INT8, IN_STATIC_INT8
from convkit.mapping.source import Case
from convkit.system.progress import track
from convkit.tuning.quantization import rounding, spelling, static
from convkit.tuning.quantization.folding import CLIPS, folded, plain_pool
from convkit.tuning.quantization.mixing import EXACT, Mixer, Plan, Rung
from convkit.tuning.quantization.ranges import BETWEEN, Grid, Ranges
from convkit.tuning.quantization.rounding import Range, Rounded
from convkit.tuning.quantization.spelling import FLOAT
from convkit.tuning.quantization.watching import graph_of, watch_nodes
from convkit.tuning.quantization.weights import Use, Weight, find_weights

INT4, INT8, STATIC, ROWS, BLOCKS = "int4", "int8", "static int8", "int8 weights", "int8 weights in blocks"
_SCHEMES = {  # the largest own error that is taken by default; then the usual noise, bytes for a weight, and time
    INT4: (0.3, 64.0, 0.65, 0.9),
    STATIC: (0.2, 9.0, 1.0, 0.4),
    INT8: (0.05, 1.0, 1.0, 0.45),
    ROWS: (0.03, 0.4, 1.0, 1.0),
    BLOCKS: (0.05, 0.15, 1.13, 1.0),
    EXACT: (np.inf, 0.0, 4.0, 1.0),
}
_NO_CHANNELS = np.zeros(0, np.int64)


class Integers(Mixer):
    """A unit is a weight, with all the layers that read it."""

    def __init__(
        self,
        target: OnnxTarget,
        excluded: Collection[str],
        cases: Sequence[Case],
        *,
        bits: int,
        calibrated: bool,
        per_channel: bool,
        span: Range,
    ) -> None:
        self.opset, self._bits, self._per_channel, self._span = target.opset, bits, per_channel, span
        self._excluded, self._splits = excluded, per_channel and target.opset >= 11
        weighted = [node.op for node in target.graph.nodes if any(arg and arg.const is not None for arg in node.args)]
        convolutions, products = (
            weighted.count("onnx.Conv"),
            weighted.count("onnx.MatMul") + weighted.count("onnx.Gemm"),
        )
        # The one or two convolutions before a transformer would gain it no time, and cost it accuracy.
        self._static = calibrated and self.opset >= 10 and 8 * convolutions > products
        self.exact, self.absorbed = target.draft, {}
        if self._static:
            self.exact, self.absorbed = folded(target.source, target.draft, excluded)
        self._weights = find_weights(self.exact, graph_of(target.source, self.exact), excluded)
        self._uses: dict[Value, list[tuple[Weight, Use]]] = defaultdict(list)
        for weight in self._weights:
            for use in weight.uses:
                self._uses[use.node.outputs[0]].append((weight, use))
        shared = {use.node for weight in self._weights if len(weight.uses) > 1 for use in weight.uses}
        self._ranges = Ranges(self.exact, set(self.absorbed.values()), shared)
        if self._static:
            self._ranges.measure(target.source, self.opset, cases)
        self._rounded: dict[tuple[Weight, str], Rounded] = {}
        self._watch(target.source, cases)
        self.plan = {weight: self._choice(weight) for weight in track(self._weights, "Quantizing")}
        self.allowed = IN_INT4 if bits == 4 else IN_STATIC_INT8 if STATIC in self.plan.values() else IN_INT8

    def layers(self, unit: Any) -> Sequence[str]:
        return list(unit.layers)

    def ladder(self, unit: Any) -> list[Rung]:
        work = unit.matrix.size * max(unit.count, 1)
        figures = ((scheme, *_SCHEMES[scheme][1:]) for scheme in self._schemes(unit))
        return [Rung(scheme, noise, size * unit.matrix.size, time * work) for scheme, noise, size, time in figures]

    def draft(self, plan: Plan) -> tuple[Draft, dict[str, str]]:
        g = OnnxBuilder(self.opset)
        for node in Graph([], [node for mapping in self.exact.mappings for node in mapping.nodes], []).walk():
            for name in (node.name, *(value.name for value in node.outputs)):
                g.names.fresh(name)
        grids: dict[Value, Grid] = {}
        schemes: dict[str, str] = {}
        mappings = []
        for layer in self.exact.mappings:
            pool = plain_pool(layer, self.exact)
            is_static = pool and pool[0].args[0] in grids and layer.node.name not in self._excluded
            nodes = pool if is_static else layer.nodes
            mappings.append(replace(layer, nodes=tuple(self._nodes(g, layer, nodes, plan, grids, schemes))))
        return replace(self.exact, mappings=mappings), schemes

    def finish(self, graph: Graph) -> Graph:
        return static.without_round_trips(graph) if self._static else graph

    def _watch(self, source: Graph, cases: Sequence[Case]) -> None:
        reads = {made: (w, use) for made, uses in self._uses.items() for w, use in uses if use.position == 1}
        reads = {made: pair for made, pair in reads.items() if pair[1].kind in ("product", "convolution")}
        for case, node, values in watch_nodes(source, self.exact, self.opset, reads, cases):
            if node.args[0] in values:
                weight, use = reads[node.outputs[0]]
                weight.see(_vectors(use, values[node.args[0]].astype(FLOAT, copy=False), case), len(cases))

    def _schemes(self, weight: Weight) -> list[str]:
        """A table that is also the model's head keeps 8 bits, since it picks the tokens."""
        first = [INT4] if self._bits == 4 and weight.kinds == {"product"} else []
        if weight.rows and self.opset >= 11:
            first.append(INT8)
        elif weight.count and all(map(self._grids, weight.uses)):
            first.append(STATIC)
        elif "product" not in weight.kinds or not self._per_channel:  # a product that was not seen may meet outliers
            first.append(ROWS)
        return [*first, *([BLOCKS] if self._per_channel else []), EXACT]

    def _choice(self, weight: Weight) -> str:
        schemes = self._schemes(weight)
        if not self._per_channel:  # the user has chosen
            return schemes[0]
        for scheme in schemes[:-1]:
            if self._error(weight, scheme) <= _SCHEMES[scheme][0]:
                return scheme
            self._rounded.pop((weight, scheme), None)
        return EXACT

    def _grids(self, use: Use) -> list[Grid]:
        """Those of a convolution's input and output, if it can be static."""
        fits = use.kind == "convolution" and all(value.const is not None for value in use.node.inputs[2:])
        grids = [grid for value in (use.node.args[0], use.node.outputs[0]) if (grid := self._ranges.of(value))]
        return grids if fits and len(grids) == 2 else []

    def _convolution(self, weight: Weight, use: Use) -> static.Convolution:
        return static.Convolution(weight, use, *self._grids(use))

    def _round(self, weight: Weight, scheme: str) -> Rounded:
        if (key := (weight, scheme)) not in self._rounded:
            matrix, together = weight.matrix, not self._per_channel
            channels = weight.outliers if self._splits else _NO_CHANNELS
            if scheme == INT4:
                self._rounded[key] = rounding.by_nibbles(matrix, channels, weight.energy)
            elif scheme == BLOCKS:
                kernel = int(np.prod(weight.uses[0].shape[2:])) if "convolution" in weight.kinds else 1
                self._rounded[key] = rounding.by_blocks(matrix, channels, kernel)
            elif scheme == STATIC:
                each = [self._convolution(weight, use) for use in weight.uses]
                self._rounded[key] = each[0].rounded(self._span, together, np.max([x.least_scales for x in each], 0))
            else:
                span: Range = self._span if scheme == INT8 else "full"
                self._rounded[key] = rounding.by_rows(matrix, channels, span, together=together)
        return self._rounded[key]

    def _error(self, weight: Weight, scheme: str) -> float:
        """The relative error that a scheme adds to the layer's own result."""
        if weight.rows:
            rows = np.concatenate(weight.rows)
            g, x = OnnxBuilder(self.opset), Value("x", FLOAT, rows.shape)
            y = self._product(g, weight, scheme, x)
            (got,) = execute(Graph([x], g.nodes, [y], ["y"]), self.opset, {"x": rows})
            wanted = rows @ weight.matrix.T
            size = np.abs(wanted)
            # By the median, so that a few large outputs do not hide what happens to the others.
            usual = np.maximum(1.5 * np.median(size[:, :: size.shape[1] // 1024 + 1], 1), 0.05 * size.mean(1))
            usual = np.maximum(usual, 0.25 * np.median(usual))
            return float(np.mean(np.sqrt(np.mean(np.square(got - wanted), 1)) / np.maximum(usual, 1e-30)))
        if scheme == INT4:
            return 0.0
        if scheme == STATIC:
            return max(self._convolution(weight, use).error(self._round(weight, scheme)) for use in weight.uses)
        use, energy = weight.uses[0], weight.energy
        size = 1.0 if energy is None else use.per_weight(np.sqrt(energy))
        noise = np.mean(np.square((self._round(weight, scheme).restored() - weight.matrix) * size), 1, np.float64)
        signal = np.square(1.25 * np.mean(np.abs(weight.matrix * size), 1, np.float64))
        return float(np.sqrt(np.mean(noise / np.maximum(signal, max(0.01 * np.median(signal), 1e-60)))))

    def _product(self, g: OnnxBuilder, weight: Weight, scheme: str, x: Value) -> Value:
        rounded = self._round(weight, scheme)
        if scheme == INT4:
            return spelling.nibble_product(g, x, rounded, weight.matrix.shape[1])
        if scheme == INT8:
            return spelling.integer_product(g, x, rounded, weight.zero)
        return g.MatMul(x, g.Transpose(spelling.restored(g, rounded), perm=[1, 0]))

    def _nodes(
        self,
        g: OnnxBuilder,
        layer: Mapping,
        nodes: Sequence[Node],
        plan: Plan,
        grids: dict[Value, Grid],
        schemes: dict[str, str],
    ) -> list[Node]:
        """`grids` holds the values that lie on one already, and `schemes` the layers that were changed."""

        def inside(arg: Any) -> Any:
            is_graph = isinstance(arg, Graph)
            return replace(arg, nodes=self._nodes(g, layer, arg.nodes, plan, {}, schemes)) if is_graph else arg

        found = []
        for node in nodes:
            made, name = node.outputs[0], layer.node.name
            uses = [(weight, use, plan[weight]) for weight, use in self._uses.get(made, ()) if plan[weight] != EXACT]
            on_grids = bool(node.inputs) and all(value in grids for value in node.inputs)
            if uses:
                schemes.setdefault(name, uses[0][2])
                if uses[0][2] == STATIC:
                    grids[made] = self._grids(uses[0][1])[1]
                found += spelling.in_place_of(g, node, layer.node, partial(self._with_weights, g, node, uses))
            elif on_grids and name not in self._excluded and (grid := self._grid_after(node, grids)):
                schemes[name], grids[made] = STATIC, grid
                found += spelling.in_place_of(g, node, layer.node, partial(static.between, g, node, grids))
            elif node.op in CLIPS and node.args[0] in self._ranges.clipped and node.args[0] in grids:
                grids[made] = grids[node.args[0]]
                found += spelling.in_place_of(g, node, layer.node, partial(static.clip, g, node, grids[made]))
            else:
                if on_grids and node.op == g.identity:
                    grids[made] = grids[node.args[0]]
                found.append(node.rewritten(inside) if node.subgraphs else node)
        return found

    def _grid_after(self, node: Node, grids: dict[Value, Grid]) -> Grid | None:
        """That of the result, for a node that can go from grids to a grid."""
        if node.op not in BETWEEN or len(node.outputs) > 1:
            return None
        grid = grids[node.args[0]] if node.op == "onnx.MaxPool" else self._ranges.of(node.outputs[0])
        return grid if grid and all(grids[arg].gain is grid.gain for arg in node.args) else None

    def _with_weights(self, g: OnnxBuilder, node: Node, uses: list[tuple[Weight, Use, str]]) -> list[Value]:
        args = list(node.args)
        for weight, use, scheme in uses:
            rounded, dtype = self._round(weight, scheme), weight.matrix.dtype
            if scheme == STATIC:
                return [self._convolution(weight, use).emit(g, rounded)]
            if use.kind == "product":
                return spelling.around_product(g, node, partial(self._product, g, weight, scheme))
            if use.kind == "lookup":
                return [g.cast(spelling.restored(g, rounded, node.args[1]), dtype)]
            if use.kind == "convolution" and weight.count:
                drift = use.drift(rounded.restored() - weight.matrix, weight.mean).astype(dtype)
                args[2:] = [g.Sub(args[2], drift) if len(args) > 2 and args[2] else g.constant(-drift)]
            args[use.position] = g.cast(g.Reshape(spelling.restored(g, rounded), list(use.shape)), dtype)
        return spelling.again(g, node, args)


def _vectors(use: Use, x: Array, case: Case) -> Array:
    """A row for each vector of channels that the weight meets. Padding is left out."""
    if use.kind == "convolution":
        flat = x.reshape(*x.shape[:2], int(np.prod(x.shape[2:])))
        return np.moveaxis(flat[..., :: flat.shape[2] // 1024 | 1], 1, -1).reshape(-1, x.shape[1])
    x = x.T if use.node.kwargs.get("transA") else x
    kept = unmasked(x.shape[:2], case.feeds) if x.ndim == 3 else None
    return x.reshape(-1, x.shape[-1]) if kept is None else x[kept]
