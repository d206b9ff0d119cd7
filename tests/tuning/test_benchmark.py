import pytest

import convkit as ck


def test_every_variant_is_timed_at_every_shape_that_the_model_takes(bert):
    conversion = bert[1]
    result = ck.benchmark(conversion, ck.quantize(conversion, "fp16"), batches=[1, 3], lengths=[4, 9, 500], repeats=2)
    shapes = [(batch, length) for batch in (1, 3) for length in (4, 9)]
    variants = ["torch", "onnx", "fp16"]
    assert [(t.variant, t.batch, t.length) for t in result.timings] == [(v, *s) for s in shapes for v in variants]
    assert all(0 < t.fastest <= t.milliseconds <= t.slowest for t in result.timings)
    assert result.sizes["fp16"] < result.sizes["onnx"]
    assert "length 500 was left out" in repr(result)
    assert [len(axes.lines) for axes in result.plot().axes] == [3, 3, 0]


def test_names_stay_text(bert):
    result = ck.benchmark({"<b>$\\x$": bert[1]}, batches=1, lengths=4, repeats=1)
    assert "&lt;b&gt;" in result._repr_html_()
    assert result.plot()._repr_png_()


def test_providers_pass_through(bert):
    assert ck.verify(bert[1], providers=["CPUExecutionProvider"], layers=False).ok
    for step in (ck.benchmark, ck.verify):
        with pytest.raises(ck.ConvkitError, match="no provider 'AbacusExecutionProvider'"):
            step(bert[1], providers=["AbacusExecutionProvider"])


@pytest.mark.parametrize("options", [{"batches": [0]}, {"lengths": []}, {"repeats": 0}])
def test_bad_sizes_are_refused(bert, options):
    with pytest.raises(ck.ConvkitError, match="whole number"):
        ck.benchmark(bert[1], **options)
