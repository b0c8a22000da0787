"""Loading of pretrained encoders from the Hugging Face Hub or a local directory.

Only safetensors weights are read, and a model's remote code is never executed.
"""

import errno
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from kinvec.devices import get_torch_device
from kinvec.errors import InputError, KinvecError
from kinvec.metadata import EncoderSpec
from kinvec.validation import require_extra

with require_extra("encoders", "A pretrained encoder"):
    import huggingface_hub
    import torch
    import transformers

# A stored spec without an "encoder_version" is "legacy": earlier releases pooled and normalized its
# vectors differently, and its queries must be encoded the same way.
_ENCODER_VERSION = 2
_LEGACY_FILES = ["config.json", "*_config.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
_LEGACY_FILES += ["1_Pooling/config.json", "model*.safetensors", "model.safetensors.index.json"]
_MODULE_FILES = ["config.json", "vocab.*", "merges.txt", "model*.safetensors*"]
_ENCODER_FILES = [*_LEGACY_FILES, "modules.json", "config_sentence_transformers.json"]
# Module directories have names such as 2_Dense or query_0_Dense.
_ENCODER_FILES += [f"*[0-9]_*/{name}" for name in _MODULE_FILES]


def resolve_encoder(name: str) -> EncoderSpec:
    """Download the encoder `name` if necessary, and return the spec fields that pin its version."""
    directory = _fetch_directory(name, None, _ENCODER_FILES)
    is_local = Path(name).is_dir()
    return {
        "encoder": str(directory.resolve()) if is_local else name,
        "revision": None if is_local else directory.name,
        "encoder_version": _ENCODER_VERSION,
    }


def _fetch_directory(name: str, revision: str | None, file_patterns: list[str]) -> Path:
    """Return the directory `name`, or else its hub snapshot, with any missing files downloaded."""
    if Path(name).is_dir():
        return Path(name)
    try:
        cached_config = huggingface_hub.try_to_load_from_cache(
            name, "config.json", revision=revision
        )
        if isinstance(cached_config, str):  # pin the cached commit
            revision = Path(cached_config).parent.name
        if _has_cached_weights(name, revision, file_patterns):
            huggingface_hub.utils.disable_progress_bars()  # type: ignore[attr-defined]
        else:
            logging.getLogger("kinvec").warning(
                "Downloading %s from the Hugging Face Hub to its local cache.", name
            )
        # With a commit hash and a complete snapshot, this makes no request.
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=file_patterns)
        )
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EROFS, errno.EACCES):
            raise InputError(
                f"Cannot cache the encoder {name} in {huggingface_hub.constants.HF_HUB_CACHE}: "
                f"{error}. Set HF_HOME to a writable directory with free space."
            ) from None
        raise InputError(
            f"`encoder` must be a directory or a downloadable Hugging Face model; got {name!r}: "
            f"{_get_first_line(error)}"
        ) from None


def _has_cached_weights(name: str, revision: str | None, file_patterns: list[str]) -> bool:
    with suppress(FileNotFoundError):  # no snapshot, or an incomplete one
        directory = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=file_patterns, local_files_only=True
        )
        return any(Path(directory).rglob("*.safetensors"))
    return False


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class PretrainedEncoder:
    """The directory, device and dtype of a text or image encoder."""

    def __init__(self, name: str, directory: Path, device: str, is_legacy: bool) -> None:
        self.name, self.directory, self.is_legacy = name, directory, is_legacy
        self.device = get_torch_device(device)
        transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        # bfloat16 is twice as fast on a CPU with native bfloat16 instructions.
        has_bfloat16 = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self.dtype = torch.bfloat16 if has_bfloat16 else torch.float32

    @contextmanager
    def _translate_load_errors(self) -> Iterator[None]:
        """Convert the many exception types that missing or corrupt files cause to InputError."""
        try:
            yield
        except KinvecError:
            raise
        except Exception as error:
            raise self._create_load_error(_get_first_line(error)) from error

    def _create_load_error(self, reason: str) -> InputError:
        return InputError(f"Cannot load the encoder in {self.directory}: {reason}")

    def _load_network(self, network_class: Any, dtype: torch.dtype | str) -> tuple[Any, set[str]]:
        """Return `network_class` loaded in `dtype`, and the names of its missing weights."""
        network, loading_info = network_class.from_pretrained(
            self.directory,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=dtype,
            output_loading_info=True,
        )
        # transformers initializes missing matrices at random, and missing vectors to constants.
        return network, {
            name
            for name, parameter in network.named_parameters()
            if name in loading_info["missing_keys"] and parameter.ndim > 1
        }

    def _check_weights(self, random_weight_names: Iterable[str]) -> None:
        """Raise InputError if any of `random_weight_names` affects the hidden states."""
        missing_names = sorted(
            name
            for name in random_weight_names
            if "pooler." not in name and "mask_token" not in name
        )
        if missing_names:
            raise self._create_load_error(
                f"the checkpoint must contain every weight of the network; {len(missing_names)} "
                f"missing, such as {missing_names[0]}."
            )


def get_encoder[Encoder: PretrainedEncoder](
    encoder_class: type[Encoder], spec: EncoderSpec, device: str | None
) -> Encoder:
    """Return the `encoder_class` instance for `spec` on `device`, from an LRU cache."""
    is_legacy = "encoder_version" not in spec
    base_class: type = encoder_class  # mypy does not treat a generic class as hashable
    encoder = _load_encoder(
        base_class, spec["encoder"], spec["revision"], device or "auto", is_legacy
    )
    assert isinstance(encoder, encoder_class)
    return encoder


@lru_cache(2)
def _load_encoder(
    encoder_class: type[PretrainedEncoder],
    name: str,
    revision: str | None,
    device: str,
    is_legacy: bool,
) -> PretrainedEncoder:
    directory = _fetch_directory(name, revision, _LEGACY_FILES if is_legacy else _ENCODER_FILES)
    return encoder_class(name, directory, device, is_legacy)
