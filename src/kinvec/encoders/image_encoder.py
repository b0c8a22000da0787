"""Image embeddings from a pretrained vision transformer or convolutional network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kinvec.encoders.pretrained import PretrainedEncoder
from kinvec.errors import InputError
from kinvec.typing import FloatArray, UInt8Array
from kinvec.validation import require_extra

with require_extra("encoders", "A pretrained image encoder"):
    import torch
    import transformers
    from PIL import Image


class ImageEncoder(PretrainedEncoder):
    """A vision encoder. Images are resized to a square without cropping, to keep their borders."""

    def __init__(self, name: str, directory: Path, device: str, is_legacy: bool) -> None:
        super().__init__(name, directory, device, is_legacy)
        with self._translate_load_errors():
            network, random_weight_names = self._load_network(transformers.AutoModel, self.dtype)
            self.model = getattr(network, "vision_model", network)
            if self.model.main_input_name != "pixel_values":
                raise self._create_load_error(
                    "the network is not an image encoder: main_input_name must be 'pixel_values'; "
                    f"got {self.model.main_input_name!r}."
                )
            if self.model is not network:
                random_weight_names = {
                    name for name in random_weight_names if name.startswith("vision_model.")
                }
            self._check_weights(random_weight_names)
            self._configure_pooling(any("pooler." in name for name in random_weight_names))
            self._configure_preprocessing(
                transformers.ImageProcessingMixin.get_image_processor_dict(directory)[0]
            )
        self.model.to(self.device).eval()

    def _configure_pooling(self, is_pooler_random: bool) -> None:
        """Select the pooler, or the class token if `is_pooler_random` or the model is a ViT."""
        config = self.model.config
        if is_pooler_random and self.is_legacy and config.model_type != "vit":
            raise InputError(
                f"This model's embeddings came from the untrained pooler of {self.name}, so they "
                "are not comparable with those of new images. Retrain with `kinvec train images`."
            )
        self._uses_pooler = not is_pooler_random and config.model_type != "vit"
        if config.model_type == "vit_mae":  # MAE masks random patches, even in eval mode
            config.mask_ratio = 0.0

    def _configure_preprocessing(self, settings: Mapping[str, Any]) -> None:
        crop_size = settings.get("crop_size") if settings.get("do_center_crop", True) else None
        image_size = crop_size or settings.get("size") or 224
        self.size: int = (
            min(filter(None, image_size.values())) if isinstance(image_size, dict) else image_size
        )
        mean, std = settings.get("image_mean", 0.5), settings.get("image_std", 0.5)
        if not (settings.get("do_normalize", True) or self.is_legacy):
            mean, std = 0.0, 1.0
        self._mean = 255 * torch.tensor(mean, device=self.device)
        self._std = 255 * torch.tensor(std, device=self.device)

    def check_size(self, size: int) -> None:
        """Raise InputError unless the network accepts images with a side length of `size`."""
        try:
            self.encode_pixels([np.zeros((size, size, 3), np.uint8)])
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The encoder {self.name} does not accept `size={size}`; its native input size is "
                f"{self.size}."
            ) from error

    @staticmethod
    def resize_image(image: Image.Image, size: int) -> UInt8Array:
        """Return the pixels of the RGB `image`, resized to the shape `(size, size, 3)`."""
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))

    @torch.inference_mode()
    def encode_pixels(self, pixels: Sequence[UInt8Array]) -> FloatArray:
        """Return an L2-normalized embedding of each image in `pixels`.

        A transformer's embedding concatenates its pooled output and its mean patch token.
        """
        pixel_batch = (torch.from_numpy(np.stack(pixels)).to(self.device) - self._mean) / self._std
        model_output = self.model(pixel_values=pixel_batch.permute(0, 3, 1, 2).to(self.dtype))
        hidden_states = model_output.last_hidden_state.float()
        if hidden_states.ndim == 4:  # a convolutional network's feature map
            feature_blocks = [hidden_states.mean(dim=(2, 3))]
        else:
            pooler_output = model_output.get("pooler_output") if self._uses_pooler else None
            global_features = (
                hidden_states[:, 0] if pooler_output is None else pooler_output.float()
            )
            feature_blocks = [global_features, hidden_states[:, 1:].mean(1)]
        embeddings = torch.cat(
            [torch.nn.functional.normalize(feature_block) for feature_block in feature_blocks],
            dim=1,
        )
        return np.asarray(embeddings.cpu().numpy() / len(feature_blocks) ** 0.5)
