"""torchvision's six families of detectors, on a backbone of a few layers, with random weights."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign

FAMILIES = ("FasterRCNN", "MaskRCNN", "KeypointRCNN", "RetinaNet", "FCOS", "SSD")
WIDTH = 32


class Backbone(nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, WIDTH, 8, 8), nn.Conv2d(WIDTH, WIDTH, 2, 2)

    def forward(self, x):
        fine = self.fine(x)
        return {"0": fine, "1": self.coarse(fine.relu())}


def image(seed, height=56, width=72):
    return torch.rand(3, height, width, generator=torch.Generator().manual_seed(seed))


def build(family):
    torch.manual_seed(0)
    sizes = {"min_size": 64, "max_size": 96}
    anchors = AnchorGenerator(((16,), (32,)), ((1.0,) if family == "FCOS" else (0.5, 2.0),) * 2)
    if family == "SSD":
        backbone = Backbone()
        backbone.out_channels = [WIDTH] * 2
        return detection.ssd.SSD(backbone, DefaultBoxGenerator([[2]] * 2), (64, 64), 3, detections_per_img=8).eval()
    if family in ("RetinaNet", "FCOS"):
        model = getattr(detection, family)(Backbone(), 3, anchor_generator=anchors, detections_per_img=8, **sizes)
        for weight in model.head.parameters():
            nn.init.normal_(weight, std=0.06)
        return model.eval()
    options = {"rpn_anchor_generator": anchors, "rpn_post_nms_top_n_test": 20, "box_detections_per_img": 6, **sizes}
    options |= {"box_head": TwoMLPHead(WIDTH * 49, 16), "box_predictor": FastRCNNPredictor(16, 3)}
    pool = MultiScaleRoIAlign(["0", "1"], 6, 2)
    if family == "MaskRCNN":
        heads = MaskRCNNHeads(WIDTH, [8], 1), MaskRCNNPredictor(8, 8, 3)
        options |= dict(zip(("mask_roi_pool", "mask_head", "mask_predictor"), (pool, *heads), strict=True))
    if family == "KeypointRCNN":
        heads = KeypointRCNNHeads(WIDTH, [8]), KeypointRCNNPredictor(8, 3)
        options |= dict(zip(("keypoint_roi_pool", "keypoint_head", "keypoint_predictor"), (pool, *heads), strict=True))
    return getattr(detection, family)(Backbone(), **options).eval()
