"""The teacher segmenters: large pretrained networks for instance segmentation."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self, TypeAlias, cast

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection

from browline.samples import BoolArray, Image
from browline_host.masks.objects import COCO
from browline_host.training.processes import select_device
from browline_models.backbones import ImageNormaliser, translate_download_error
from browline_models.segcodenet.assembly import ObjectTable

MIN_SCORE = 0.7
MASK_SIZE = 448
"""The longer side of a mask in pixels. SAM also runs at this size, with a fifth of the pixels of its native 1024."""
DETR_SHORT_SIDE, DETR_LONG_SIDE = 480, 960
DETR, SAM = "facebook/detr-resnet-50", "facebook/sam-vit-base"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Detection(NamedTuple):
    name: str
    pixels: BoolArray
    """A mask with the shape that `get_mask_shape` returns."""


Segmenter: TypeAlias = Callable[[Image, Collection[str]], list[Detection]]
"""Maps a frame and the requested object names to detections."""


def get_mask_shape(rgb: Image) -> tuple[int, int]:
    return _scale_shape(rgb, MASK_SIZE / max(rgb.shape[:2]))


def segment_frame(segmenter: Segmenter, rgb: Image, table: ObjectTable) -> Image:
    """Return each pixel's group index. Smaller objects overwrite larger ones, so a hand shows in front of an oven."""
    group_indices = {name: index for index, group in enumerate(table, 1) for name in group.objects}
    mask = np.zeros(get_mask_shape(rgb), np.uint8)
    for instance in sorted(segmenter(rgb, group_indices), key=lambda instance: -int(instance.pixels.sum())):
        mask[instance.pixels] = group_indices[instance.name]
    return mask


class DetrSam:
    """Prompts SAM with DETR's boxes. SAM is skipped for frames without a box."""

    def __init__(self, detr: Any, sam: Any) -> None:
        self._device = select_device()
        self._normaliser = ImageNormaliser(*IMAGENET).to(self._device)
        self._detr = detr.eval().to(self._device, memory_format=torch.channels_last)
        self._sam = _resize_sam_input(sam).eval().to(self._device)

    @classmethod
    def load_pretrained(cls) -> Self:
        import transformers

        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        with translate_download_error(f"{DETR} and {SAM}", "Hugging Face", ", or use --segmenter maskrcnn"):
            detr = transformers.DetrForObjectDetection.from_pretrained(DETR)
            return cls(detr, transformers.SamModel.from_pretrained(SAM))

    @torch.no_grad()
    def __call__(self, rgb: Image, object_names: Collection[str]) -> list[Detection]:
        names, boxes = self._detect_boxes(rgb, object_names)
        if not names:
            return []
        height, width = get_mask_shape(rgb)
        image = functional.pad(
            self._preprocess_image(rgb, (height, width)), (0, MASK_SIZE - width, 0, MASK_SIZE - height)
        )
        with create_autocast(self._device):
            image_embeddings = self._sam.get_image_embeddings(image).float()
        prompts = boxes[None] * boxes.new_tensor([width, height] * 2)
        logits = self._sam(image_embeddings=image_embeddings, input_boxes=prompts, multimask_output=False).pred_masks[0]
        masks = functional.interpolate(logits, MASK_SIZE, mode="bilinear")[:, 0, :height, :width] > 0
        return list(map(Detection, names, masks.cpu().numpy()))

    def _detect_boxes(self, rgb: Image, object_names: Collection[str]) -> tuple[list[str], Tensor]:
        """Return the object names and their boxes as left, top, right and bottom, in fractions of the frame."""
        scale = min(DETR_SHORT_SIDE / min(rgb.shape[:2]), DETR_LONG_SIDE / max(rgb.shape[:2]))
        with create_autocast(self._device):
            output = self._detr(self._preprocess_image(rgb, _scale_shape(rgb, scale)))
        scores, categories = output.logits[0].float().softmax(-1)[:, :-1].max(-1)
        names, rows = _select_detections(scores, categories, object_names)
        centres, sizes = output.pred_boxes[0, rows].float().split(2, -1)
        return names, torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1)

    def _preprocess_image(self, rgb: Image, shape: tuple[int, int]) -> Tensor:
        return cast(Tensor, self._normaliser(torch.tensor(_resize_image(rgb, shape)[None], device=self._device)))


class MaskRcnn:
    def __init__(self, network: nn.Module) -> None:
        self._device = select_device()
        self._network = network.eval().to(self._device)

    @classmethod
    def load_pretrained(cls) -> Self:
        with translate_download_error("Mask R-CNN", "download.pytorch.org", ", or use --segmenter detr-sam"):
            return cls(detection.maskrcnn_resnet50_fpn(weights="COCO_V1", progress=False))

    @torch.no_grad()
    def __call__(self, rgb: Image, object_names: Collection[str]) -> list[Detection]:
        (output,) = self._network([torch.tensor(rgb, device=self._device).permute(2, 0, 1) / 255])
        names, rows = _select_detections(output["scores"], output["labels"], object_names)
        masks = functional.interpolate(output["masks"][rows], get_mask_shape(rgb), mode="bilinear")[:, 0] > 0.5
        return list(map(Detection, names, masks.cpu().numpy()))


SEGMENTERS: dict[str, Callable[[], Segmenter]] = {
    "detr-sam": DetrSam.load_pretrained,
    "maskrcnn": MaskRcnn.load_pretrained,
}


def create_autocast(device: torch.device) -> torch.autocast:
    """Enable bfloat16 inference if `device` supports it natively. Emulated bfloat16 is slower than float32."""
    has_bfloat16 = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)


def _select_detections(
    scores: Tensor, categories: Tensor, object_names: Collection[str]
) -> tuple[list[str], list[int]]:
    names = [COCO[category] for category in categories.tolist()]
    rows = [row for row, score in enumerate(scores.tolist()) if score >= MIN_SCORE and names[row] in object_names]
    return [names[row] for row in rows], rows


def _resize_sam_input(sam: Any) -> Any:
    """Adapt `sam` to inputs of MASK_SIZE by interpolating its absolute position embeddings.

    The relative ones adapt automatically.
    """
    vision, prompts = sam.vision_encoder, sam.prompt_encoder
    grid = MASK_SIZE // sam.config.vision_config.patch_size
    positions = functional.interpolate(vision.pos_embed.permute(0, 3, 1, 2), grid, mode="bicubic")
    vision.pos_embed = nn.Parameter(positions.permute(0, 2, 3, 1).contiguous())
    vision.patch_embed.image_size = (MASK_SIZE, MASK_SIZE)
    prompts.input_image_size, prompts.image_embedding_size = MASK_SIZE, (grid, grid)
    sam.config.prompt_encoder_config.image_embedding_size = grid
    return sam


def _scale_shape(rgb: Image, scale: float) -> tuple[int, int]:
    return max(round(rgb.shape[0] * scale), 1), max(round(rgb.shape[1] * scale), 1)


def _resize_image(rgb: Image, shape: tuple[int, int]) -> Image:
    interpolation = cv2.INTER_AREA if shape[0] < rgb.shape[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(rgb, shape[::-1], interpolation=interpolation), np.uint8)
