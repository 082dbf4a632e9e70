"""The modality of images, which arrive as files in any common format."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from kshot.models.examples import Input
from kshot.models.modalities import image_files
from kshot.models.modalities.binary import BinaryModality

if TYPE_CHECKING:
    from kshot.models.encoders.base import Encoder
    from kshot.models.training.options import TrainOptions

IMAGE_ENCODER = "facebook/dinov2-small"
OMNIGLOT_SIDE = 28
MINIIMAGENET_SIDE = 84


class Image(BinaryModality):
    name = "image"
    default_initialization = "image"
    suffixes = image_files.SUFFIXES

    def encoder_classes(self) -> "Sequence[type[Encoder]]":
        from kshot.models.encoders.image_text import ImageTextEncoder
        from kshot.models.encoders.pixels import PixelEncoder
        from kshot.models.encoders.vision import VisionEncoder

        return [VisionEncoder, ImageTextEncoder, PixelEncoder]

    def create_encoder(
        self, inputs: Sequence[Input], options: "TrainOptions", general: bool
    ) -> "Encoder":
        """Networks that are trained from scratch read pixels, at the sizes of the MAML paper."""
        from kshot.models.encoders.image_text import pretrained_image_encoder
        from kshot.models.encoders.pixels import PixelEncoder

        if options.encoder or general:
            return pretrained_image_encoder(options.encoder or IMAGE_ENCODER, IMAGE_ENCODER)
        with image_files.opened(cast(bytes, inputs[0])) as image:
            grey = options.network == "omniglot" or image.mode in ("1", "L")
        if grey and options.network != "miniimagenet":
            return PixelEncoder(OMNIGLOT_SIDE, ink=True, auto_contrast=True)
        return PixelEncoder(MINIIMAGENET_SIDE, auto_contrast=True)
