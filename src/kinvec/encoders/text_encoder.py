"""Text embeddings from sentence-transformers, which applies a model's pooling and dense layers."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kinvec.encoders.pretrained import PretrainedEncoder
from kinvec.search.norms import normalize_rows
from kinvec.typing import FloatArray
from kinvec.validation import require_extra

with require_extra("encoders", "A pretrained text encoder"):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

_DEFAULT_MAX_TOKENS = 512  # the token limit per text of a model without modules.json
_MAX_CHARACTERS_PER_TOKEN = 32  # longer texts are truncated before tokenization
_BATCH_TOKENS = 8192
_MAX_BATCH_SIZE = 256
# These models are trained with prefixes, which only their model cards state.
_E5_NAME_PATTERN = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")


class TextEncoder(PretrainedEncoder):
    """A sentence-transformers model, or a plain transformer with that library's default pooling."""

    def __init__(self, name: str, directory: Path, device: str, is_legacy: bool) -> None:
        super().__init__(name, directory, device, is_legacy)
        with self._translate_load_errors():
            self.model = self._load_legacy_model() if is_legacy else self._load_model()
            self._check_model()
            self._query_prompt, self._document_prompt = self._select_prompts()
            self.dim = len(self._encode_batch(["text"], False)[0])
        self._max_tokens = int(min(self.model.max_seq_length or 1 << 15, 1 << 15))

    def encode_texts(
        self, texts: Sequence[str], is_query: bool, report_progress: Callable[[int], None] | None
    ) -> FloatArray:
        """Return an L2-normalized embedding of each of `texts`, or zeros for a blank text.

        `is_query` selects the query prompt. `report_progress` receives the number of encoded texts.
        """
        vectors = np.zeros((len(texts), self.dim), np.float32)
        sorted_indices = [text_index for text_index, text in enumerate(texts) if text.strip()]
        sorted_indices.sort(key=lambda text_index: -len(texts[text_index]))
        max_length, batch_start = _MAX_CHARACTERS_PER_TOKEN * self._max_tokens, 0
        while batch_start < len(sorted_indices):
            token_count = min(
                len(texts[sorted_indices[batch_start]]), self._max_tokens
            )  # an upper bound
            batch_size = int(np.clip(_BATCH_TOKENS // token_count, 1, _MAX_BATCH_SIZE))
            batch_indices = sorted_indices[batch_start : batch_start + batch_size]
            batch_texts = [texts[text_index][:max_length] for text_index in batch_indices]
            vectors[batch_indices] = normalize_rows(self._encode_batch(batch_texts, is_query))
            batch_start += len(batch_indices)
            if report_progress:
                report_progress(batch_start)
        return vectors

    def _encode_batch(self, texts: list[str], is_query: bool) -> FloatArray:
        encode_texts = self.model.encode_query if is_query else self.model.encode_document
        prompt = self._query_prompt if is_query else self._document_prompt
        vectors = encode_texts(texts, prompt=prompt, batch_size=len(texts), show_progress_bar=False)
        return np.asarray(vectors, np.float32)

    def _load_model(self) -> SentenceTransformer:
        module_configs = self._read_json("modules.json")
        if not module_configs and any(self.directory.glob("*_Pooling")):
            raise self._create_load_error(
                "the directory has a *_Pooling module, but the required modules.json is missing."
            )
        for module_config in module_configs:
            if module_config["path"]:
                self._reject_pickled_weights(self.directory / module_config["path"])
        model = SentenceTransformer(
            str(self.directory),
            device=str(self.device),
            trust_remote_code=False,
            local_files_only=True,
            model_kwargs={"use_safetensors": True, "dtype": self.dtype},
        )
        if not module_configs:
            model.max_seq_length = min(model.max_seq_length or np.inf, _DEFAULT_MAX_TOKENS)
        return model

    def _reject_pickled_weights(self, module_directory: Path) -> None:
        for path in module_directory.rglob("pytorch_model.bin"):
            if not any(path.parent.glob("*.safetensors")):
                raise self._create_load_error(f"{path} is not in the safetensors format.")

    def _load_legacy_model(self) -> SentenceTransformer:
        """Return the pipeline of a legacy spec: mean or CLS pooling, without other modules."""
        transformer = Transformer(
            str(self.directory),
            model_kwargs={"use_safetensors": True, "dtype": self.dtype, "trust_remote_code": False},
            processor_kwargs={"trust_remote_code": False},
            config_kwargs={"trust_remote_code": False},
            modality_config={
                "text": {"method": "forward", "method_output_name": "last_hidden_state"}
            },
            module_output_name="token_embeddings",
        )
        max_tokens = self._read_json("sentence_bert_config.json").get("max_seq_length")
        transformer.max_seq_length = min(
            max_tokens or _DEFAULT_MAX_TOKENS, transformer.tokenizer.model_max_length
        )
        is_cls = self._read_json("1_Pooling/config.json").get("pooling_mode_cls_token")
        pooling = Pooling(transformer.get_embedding_dimension(), "cls" if is_cls else "mean")
        return SentenceTransformer(modules=[transformer, pooling], device=str(self.device))

    def _check_model(self) -> None:
        """Raise InputError if the tokenizer's vocabulary or any network weight is missing."""
        for module in self.model.modules():
            if not isinstance(module, Transformer):
                continue
            tokenizer = module.tokenizer
            if tokenizer is None:
                raise self._create_load_error(
                    "the network is not a text encoder: `tokenizer` is required; got None."
                )
            if tokenizer.vocab_size <= len(tokenizer.all_special_ids) + 1:
                raise self._create_load_error(
                    "the tokenizer has no vocabulary: vocab_size must exceed "
                    f"{len(tokenizer.all_special_ids) + 1}; got {tokenizer.vocab_size}. "
                    "Download or copy all of the encoder's files again."
                )
        network = self.model.transformers_model
        if network is not None and any(self.directory.glob("model*.safetensors")):
            # sentence-transformers discards the loading info. This load only maps the file.
            self._check_weights(self._load_network(type(network), "auto")[1])

    def _select_prompts(self) -> tuple[str, str]:
        """Return the query and document prompts.

        `encode_document` would prefer the library's empty "document" prompt to a "passage" one.
        """
        prompts = {
            prompt_name: prompt for prompt_name, prompt in self.model.prompts.items() if prompt
        }
        query_prompt = prompts.get("query", "")
        document_prompt = (
            prompts.get("document") or prompts.get("passage") or prompts.get("corpus", "")
        )
        if query_prompt or document_prompt:
            return query_prompt, document_prompt
        if _E5_NAME_PATTERN.fullmatch(self.name) and not self.is_legacy:
            return "query: ", "passage: "
        default_prompt = prompts.get(self.model.default_prompt_name or "", "")
        return default_prompt, default_prompt

    def _read_json(self, file_name: str) -> Any:
        path = self.directory / file_name
        return json.loads(path.read_bytes()) if path.is_file() else {}
