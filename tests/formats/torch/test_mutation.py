"""In-place ops and writes through views."""

import pytest
import torch

import convkit as ck
from tests.torch_cases import Function, assert_converts, assert_file_matches


def column_assignment(x):
    y = x * 2
    y[:, 0] = 1
    y[:, 1:3] += x[:, :2]
    return y


def view_read_after_write(x):
    y = x + 1
    view = y.transpose(0, 1)
    y.mul_(3)
    return view


def write_through_reshape(x):
    y = x.clone()
    y.view(-1).relu_()
    return y


def write_through_dropout(x):
    y = x + 1
    torch.nn.functional.dropout(y, 0.5, False).add_(1)
    return y


def write_through_split(x):
    y = x + 1
    y.split(2, 1)[1].neg_()
    return y


def keeps_its_dtype(x):
    y = x.clone()
    y += x.double()
    return y


def copy_made_before_write(x):
    y = x + 1
    before = y * 1
    y.add_(5)
    return before, y


@pytest.mark.parametrize(
    "function",
    [
        column_assignment,
        view_read_after_write,
        write_through_reshape,
        write_through_dropout,
        write_through_split,
        keeps_its_dtype,
        copy_made_before_write,
    ],
)
def test_writes_come_out_right(function, tmp_path):
    conversion = assert_converts(function, torch.randn(3, 4), other_inputs=[torch.randn(5, 4)])
    assert_file_matches(conversion.save(tmp_path / "m.onnx"), Function(function), torch.randn(7, 4))
    assert {mapping.node.origin.file for mapping in conversion.mappings} == {__file__}


def test_writing_to_an_input_is_reported_and_leaves_the_example_alone():
    x = torch.ones(3)
    with pytest.warns(ck.ConvkitWarning, match="changes an input in place"):
        assert_converts(lambda x: x.add_(1) * 2, x)
    assert x.tolist() == [1, 1, 1]


def test_a_stateful_module_is_reported_and_left_as_it_was():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            self.count += 1
            return x * self.count

    model = Counter().eval()
    with pytest.warns(ck.ConvkitWarning, match="changes count in place"):
        source = ck.load(model, torch.randn(3), state=False)
    assert ck.verify(ck.map(source)).ok
    assert model.count.item() == 0
