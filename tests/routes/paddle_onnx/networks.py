"""Models that a child process builds, saves and runs in Paddle."""

from contextlib import contextmanager

import numpy as np


def detector(folder, feeds):
    """A pyramid of two levels, a proposal network, region pooling and a head with boxes for each class."""
    import paddle
    from paddle import nn
    from paddle.vision import ops

    class Detector(nn.Layer):
        def __init__(self):
            super().__init__()
            self.levels = nn.LayerList([nn.Conv2D(3, 8, 8, 8, bias_attr=False), nn.Conv2D(8, 8, 2, 2, bias_attr=False)])
            self.objectness, self.deltas = nn.Conv2D(8, 2, 3, padding=1), nn.Conv2D(8, 8, 3, padding=1)
            self.classes, self.shifts = nn.Linear(32, 3, bias_attr=False), nn.Linear(32, 12)

        def forward(self, image, sizes):
            fine = self.levels[0](image)
            coarse = self.levels[1](fine)
            steps = [paddle.arange(paddle.shape(fine)[axis]).astype("float32") * 8 for axis in (2, 3)]
            y, x = paddle.meshgrid(*steps)
            reach = paddle.to_tensor([[-4.0, -4, 12, 12], [-16, -16, 24, 24]])
            anchors = paddle.stack([x, y, x, y], -1).unsqueeze(2) + reach
            scores, deltas = self.objectness(fine), self.deltas(fine) * 0.2
            rois, _, counts = ops.generate_proposals(
                scores, deltas, sizes, anchors, paddle.ones_like(anchors), 60, 20, 0.6, return_rois_num=True
            )
            parts, restore, part_counts = ops.distribute_fpn_proposals(rois, 3, 4, 4, 24, rois_num=counts)
            pooled = [
                ops.roi_align(fine, parts[0], part_counts[0], 2, 1 / 8),
                ops.roi_align(coarse, parts[1], part_counts[1], 2, 1 / 16),
            ]
            features = paddle.gather(paddle.concat(pooled), restore.flatten()).flatten(1)
            boxes = rois.unsqueeze(1) + self.shifts(features).reshape([-1, 3, 4])
            chances = nn.functional.softmax(self.classes(features))
            found, _, found_counts = paddle._C_ops.multiclass_nms3(
                boxes, chances, counts, 0.5, -1, 10, 0.4, False, 1.0, 0
            )
            return found, found_counts

    paddle.disable_static()
    paddle.seed(0)
    model, spec = Detector(), paddle.static.InputSpec
    model.eval()
    paddle.jit.save(
        model, str(folder / "model"), [spec([None, 3, None, None], name="image"), spec([None, 2], name="sizes")]
    )
    return [[each.numpy() for each in model(*map(paddle.to_tensor, given.values()))] for given in feeds]


class _Program:
    """A program in the legacy format, written op by op, as Paddle's quantizers and Paddle 1 wrote theirs."""

    def __init__(self, block):
        self.block, self.weights, self.random = block, {}, np.random.default_rng(0)

    def weight(self, data):
        name = f"w{len(self.weights)}"
        data = self.weights[name] = np.float32(self.random.standard_normal(data) if isinstance(data, tuple) else data)
        return self.block.create_var(name=name, shape=data.shape, dtype="float32", persistable=True)

    def op(self, kind, results="Out", attributes=None, **inputs):
        made = {slot: self.block.create_var(dtype="float32") for slot in results.split()}
        self.block.append_op(type=kind, inputs=inputs, outputs=made, attrs=attributes or {})
        return next(iter(made.values()))


@contextmanager
def _legacy():
    import paddle

    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard(), paddle.static.program_guard(main := paddle.static.Program()):
        yield _Program(main.global_block())


def _save_and_run(folder, program, given, result, data, offsets=None):
    import paddle
    from paddle import inference

    from convkit.formats.paddle.parameters import write_records

    main = program.block.program
    paddle.static.io.prepend_feed_ops(main, [given.name])
    paddle.static.io.append_fetch_ops(main, [result.name])
    folder.mkdir()
    (folder / "model.pdmodel").write_bytes(main.desc.serialize_to_string())
    write_records(folder / "model.pdiparams", [program.weights[name] for name in sorted(program.weights)])
    config = inference.Config(str(folder / "model.pdmodel"), str(folder / "model.pdiparams"))
    config.switch_ir_optim(False)
    config.disable_onednn()
    predictor = inference.create_predictor(config)
    handle = predictor.get_input_handle(given.name)
    handle.copy_from_cpu(data)
    handle.set_lod(offsets or [])
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def quantized(folder, kind, data):
    """Convolutions and products: `linear` as after PaddleSlim's calibration, `fake` as after quantized training."""
    import paddle

    def rounded(x):
        if kind == "fake":
            op = "fake_quantize_dequantize_moving_average_abs_max"
            return p.op(op, "Out OutScale", {"is_test": True}, X=x, InScale=p.weight([3.1]))
        held = {"Scale": p.weight([3.1]), "ZeroPoint": p.weight([0])}
        x = p.op("quantize_linear", "Y", {"quant_axis": -1}, X=x, **held)
        return p.op("dequantize_linear", "Y", {"quant_axis": -1}, X=x, **held)

    def weight(*shape, axis=0):
        if kind == "fake":
            op = "fake_channel_wise_quantize_dequantize_abs_max"
            return p.op(op, "Out OutScale", {"quant_axis": axis}, X=p.weight(p.random.standard_normal(shape) / 9))
        held = {"Scale": p.weight(p.random.uniform(0.1, 0.3, shape[axis])), "ZeroPoint": p.weight([0] * shape[axis])}
        whole = p.weight(p.random.integers(-127, 128, shape))
        return p.op("dequantize_linear", "Y", {"quant_axis": axis}, X=whole, **held)

    with _legacy() as p:
        x = given = paddle.static.data("x", [-1, 3, 16, 16])
        for filters in (weight(8, 3, 3, 3), p.weight((8, 8, 1, 1)), weight(4, 8, 1, 1)):
            x = p.op("conv2d", "Output", {"data_format": "NCHW"}, Input=rounded(x), Filter=filters)
        x = p.op("matmul_v2", X=rounded(x), Y=weight(14, 32, axis=1))
        return _save_and_run(folder, p, given, p.op("matmul_v2", X=x, Y=weight(32, 32, axis=1)), data)


def tagger(folder, words, lengths):
    """An embedding, a GRU in each direction and a CRF, as in Baidu's LAC."""
    import paddle

    with _legacy() as p:
        given = paddle.static.data("words", [-1, 1], "int64", lod_level=1)
        x = p.op("lookup_table", Ids=given, W=p.weight((20, 12)))
        results = "Hidden BatchGate BatchResetHiddenPrev BatchHidden"
        both = [
            p.op("gru", results, {"is_reverse": way}, Input=x, Weight=p.weight((4, 12)), Bias=p.weight((1, 12)))
            for way in (False, True)
        ]
        scores = p.op("mul", X=p.op("concat", attributes={"axis": 1}, X=both), Y=p.weight((8, 6)))
        tags = p.op("crf_decoding", "ViterbiPath", Emission=scores, Transition=p.weight((8, 6)))
        tags.desc.set_lod_level(1)
        return _save_and_run(folder, p, given, tags, words, [[0, *np.cumsum(lengths).tolist()]])
