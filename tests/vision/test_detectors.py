"""torchvision's detectors are right on other images than the example."""

import pytest
import torch
from torchvision.ops import batched_nms

import convkit as ck
from tests.torch_cases import assert_file_matches
from tests.vision.detectors import FAMILIES, build, image


@pytest.mark.parametrize("family", FAMILIES)
def test_other_images_give_the_same_detections(family, tmp_path):
    model = build(family)
    ck.convert(model, tmp_path / "m.onnx", ([image(0)],))
    for other in (image(1), image(2) ** 3, image(3) * torch.linspace(0, 1, 72)):
        assert len(model([other])[0]["boxes"])
        assert_file_matches(tmp_path / "m.onnx", model, [other], atol=1e-3)


@pytest.mark.parametrize("family", ["FasterRCNN", "MaskRCNN", "RetinaNet"])
def test_an_image_with_nothing_in_it_gives_no_detections(family, tmp_path):
    model = build(family)
    ck.map(ck.load(model, ([image(0)],))).save(tmp_path / "m.onnx")
    blank = torch.full_like(image(0), torch.nan)
    assert not len(model([blank])[0]["boxes"])
    assert_file_matches(tmp_path / "m.onnx", model, [blank])


@pytest.mark.parametrize("family", ["RetinaNet"])
def test_the_size_of_the_image_can_be_free(family, tmp_path):
    model = build(family)
    ck.convert(model, tmp_path / "m.onnx", ([image(0)],), other_inputs=[([image(1, 80, 60)],)])
    assert_file_matches(tmp_path / "m.onnx", model, [image(2, 50, 120)], atol=1e-3)


def test_many_boxes_are_suppressed_class_by_class(tmp_path):
    def boxes(count):
        corners = torch.rand(count, 2) * 100
        return torch.cat([corners, corners + 20], 1), torch.rand(count), torch.randint(3, (count,))

    def suppress(boxes, scores, classes):
        return batched_nms(boxes[scores > 0.1], scores[scores > 0.1], classes[scores > 0.1], 0.5)

    torch.manual_seed(0)
    ck.convert(suppress, tmp_path / "m.onnx", boxes(9), other_inputs=[boxes(5)])
    for count in (0, 30, 2000):
        assert_file_matches(tmp_path / "m.onnx", suppress, *boxes(count))
