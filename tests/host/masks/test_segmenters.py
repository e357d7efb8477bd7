import numpy as np
import torch
import transformers
from torchvision.models import detection

from browline_host.masks.objects import COCO, PAPER_TABLE
from browline_host.masks.segmenters import Detection, DetrSam, MaskRcnn, segment_frame

FRAME = np.random.default_rng(0).integers(0, 256, (30, 60, 3), np.uint8)


def create_tiny_detr_sam(detected_name):
    """Create tiny DETR and SAM models with random weights. DETR always detects `detected_name`."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4)
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "d_model": 32}
    detr = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, num_queries=2, num_labels=len(COCO), **sizes)
    )
    detr.class_labels_classifier.bias.data[COCO.index(detected_name)] = 100
    vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "global_attn_indexes": [0]}
    sam = transformers.SamModel(
        transformers.SamConfig(
            vision_config={**vision, "output_channels": 32, "num_pos_feats": 16},
            prompt_encoder_config={"hidden_size": 32},
            mask_decoder_config={"hidden_size": 32, "mlp_dim": 8},
        )
    )
    return detr, sam


def test_each_requested_box_prompts_sam():
    instances = DetrSam(*create_tiny_detr_sam("cup"))(FRAME, {"cup"})
    assert [(instance.name, instance.pixels.shape) for instance in instances] == [("cup", (224, 448))] * 2


def test_frame_without_requested_objects_has_empty_mask_and_skips_sam():
    detr, sam = create_tiny_detr_sam("zebra")
    calls = []
    sam.vision_encoder.register_forward_hook(lambda *_: calls.append(1))
    assert not segment_frame(DetrSam(detr, sam), FRAME, PAPER_TABLE).any()
    assert not calls


def test_mask_rcnn_returns_only_requested_objects():
    torch.manual_seed(0)
    network = detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, min_size=32, max_size=64, rpn_post_nms_top_n_test=2
    )
    network.roi_heads.box_predictor.cls_score.bias.data[COCO.index("sink")] = 100
    network.roi_heads.box_predictor.bbox_pred.weight.data.zero_()
    network.roi_heads.box_predictor.cls_score.weight.data.zero_()
    network.rpn.head.bbox_pred.weight.data.zero_()
    network.roi_heads.mask_predictor.mask_fcn_logits.weight.data.zero_()
    network.roi_heads.mask_predictor.mask_fcn_logits.bias.data.fill_(10)
    assert segment_frame(MaskRcnn(network), FRAME, PAPER_TABLE).max() == 6
    assert not segment_frame(MaskRcnn(network), FRAME, PAPER_TABLE[:2]).any()


def test_small_objects_overwrite_large_objects():
    hand, oven = np.zeros((224, 448), bool), np.ones((224, 448), bool)
    hand[:10] = True
    mask = segment_frame(lambda *_: [Detection("person", hand), Detection("oven", oven)], FRAME, PAPER_TABLE)
    assert (mask[0, 0], mask[-1, 0]) == (1, 5)
