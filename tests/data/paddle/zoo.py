"""Small layers written as users write them. The tests export them live, as PIR.

Run under Paddle 2.6, this file writes their legacy twins to `scripted/`, with Paddle's outputs.
"""

from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn


class ListInLoop(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        state, steps = paddle.zeros_like(x[:, 0]), []
        for index in range(paddle.shape(x)[1]):
            state = paddle.tanh(self.linear(state) + x[:, index])
            steps.append(state)
        return paddle.stack(steps, axis=1)


class BranchInLoop(nn.Layer):
    def forward(self, x):
        total = paddle.zeros_like(x[:, 0])
        for index in range(paddle.shape(x)[1]):
            step = x[:, index]
            if step.mean() > 0:  # noqa: SIM108
                total = total + step
            else:
                total = total * 0.5
        return total


class LoopWithBreak(nn.Layer):
    def forward(self, x):
        count = paddle.zeros([1], "int64")
        while count < 10:
            x = x * 1.5
            count = count + 1
            if x.abs().max() > 9:
                break
        return x, count


class GrowingLoop(nn.Layer):
    def forward(self, x):
        seen = x[:, :1]
        for _ in range(paddle.shape(x)[1]):
            seen = paddle.concat([seen, seen.mean(axis=1, keepdim=True) + 1], axis=1)
        return seen, paddle.ones_like(seen)


class Elif(nn.Layer):
    def forward(self, x):
        if x.mean() > 3:
            y, z = x + 1, x
        elif x.mean() > -3:
            y, z = x * 2, x - 1
        else:
            y, z = x, x
        if y.sum() > 0:
            z = z * 3
        return y, z


class Indexing(nn.Layer):
    def forward(self, x):
        y = x * 1
        y[:, 0] = 0.5
        y[:, 1:3, ::2] = x[:, :2, :2]
        y[..., -1] += 1
        picked = x[:, paddle.to_tensor([2, 0])]
        return y, x[:, ::-1], x[:, None, -1, 1:], picked, x[x > 0.5], x[:, paddle.shape(x)[1] - 1], x[0, -2:, 3]


class Shapes(nn.Layer):
    def forward(self, x):
        batch, steps = paddle.shape(x)[0], paddle.shape(x)[1]
        heads = x.reshape([batch, steps, 2, 2]).transpose([0, 2, 1, 3])
        mask = paddle.triu(paddle.full([steps, steps], -1e4), 1)
        weights = F.softmax(paddle.matmul(heads, heads, transpose_y=True) / 2**0.5 + mask)
        positions = paddle.arange(steps).unsqueeze(0).expand([batch, steps])
        first, second = paddle.chunk(x, 2, axis=-1)
        return weights, positions, paddle.tile(first, [1, 2, 1]), F.normalize(second, axis=-1), x.std(axis=1)


class Picture(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1D(4, 4, 3, padding=1), nn.BatchNorm1D(4)
        self.up, self.gru = nn.Conv2DTranspose(1, 2, 3, stride=2), nn.GRU(4, 3, 2, direction="bidirect")

    def forward(self, x):
        y = self.norm(self.conv(x.transpose([0, 2, 1])))
        image = self.up(F.pad(y.unsqueeze(1), [1, 2, 0, 1], mode="reflect"))
        small = F.adaptive_max_pool2d(image, [3, 2]) + F.adaptive_avg_pool2d(image, [3, 2])
        large = F.interpolate(small, size=paddle.shape(image)[2:], mode="bilinear")
        return large, F.max_pool1d(y, 2), self.gru(x)[1]


LAYERS = [ListInLoop, BranchInLoop, LoopWithBreak, GrowingLoop, Elif, Indexing, Shapes, Picture]
INPUTS = [np.random.default_rng(0).standard_normal(shape).astype(np.float32) for shape in ((2, 5, 4), (3, 4, 4))]


class OldOps(nn.Layer):
    """An op that Paddle 3 no longer has."""

    def forward(self, x):
        block = paddle.static.default_main_program().current_block()
        zeros = block.create_var(dtype=x.dtype)
        block.append_op(type="fill_zeros_like", inputs={"X": x}, outputs={"Out": zeros})
        return zeros


def write_legacy(layer, folder):
    from paddle.base.proto import framework_pb2

    layer.eval()
    paddle.jit.save(layer, str(folder / "model"), input_spec=[paddle.static.InputSpec([None, None, 4], name="x")])
    outputs = paddle.utils.flatten(paddle.jit.load(str(folder / "model"))(paddle.to_tensor(INPUTS[0])))
    np.savez(folder / "io.npz", **{"in.x": INPUTS[0]}, **{f"out.{i}": each.numpy() for i, each in enumerate(outputs)})
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    program = framework_pb2.ProgramDesc.FromString((folder / "model.pdmodel").read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for stack in [attribute for attribute in op.attrs if attribute.name == "op_callstack"]:
            op.attrs.remove(stack)  # it holds the paths of the machine
    (folder / "model.pdmodel").write_bytes(program.SerializeToString())


if __name__ == "__main__":
    paddle.seed(0)
    for kind in (*LAYERS, OldOps):
        write_legacy(kind(), Path(__file__).parent / "scripted" / kind.__name__)
