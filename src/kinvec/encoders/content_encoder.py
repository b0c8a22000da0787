"""Content encoders, which embed new texts or images. A blended model has several encoders."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kinvec.encoders.text_columns import WeightedTextColumns, concatenate_columns
from kinvec.metadata import EncoderSpec
from kinvec.search.norms import normalize_rows
from kinvec.typing import Array, FloatArray, NamedArrays

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from kinvec.encoders.tfidf import TfidfVectorizer


class ContentEncoder:
    """The configuration `spec` and the fitted `arrays` of one text or image encoder.

    SciPy and PyTorch are imported only by the methods that require them.
    """

    def __init__(self, spec: EncoderSpec, arrays: NamedArrays) -> None:
        self.spec, self.arrays = spec.copy(), dict(arrays)

    @cached_property
    def vectorizer(self) -> "TfidfVectorizer":
        """The term vectorizer, which every text method except "encoder" has."""
        from kinvec.encoders.tfidf import TfidfVectorizer

        return TfidfVectorizer(self.spec, self.arrays)

    def encode_texts(
        self,
        columns: WeightedTextColumns,
        device: str | None = None,
        report_progress: Callable[[int], None] | None = None,
        is_query: bool = False,
    ) -> "FloatArray | csr_array":
        """Return an L2-normalized vector for each item of `columns`; sparse for TF-IDF.

        An item without a vocabulary term has a zero vector. `is_query` selects a pretrained
        encoder's query prompt instead of its document prompt.
        """
        if self.spec["method"] != "encoder":
            return self.project_term_matrix(self.vectorizer.vectorize_texts(columns))
        from kinvec.encoders.pretrained import get_encoder
        from kinvec.encoders.text_encoder import TextEncoder

        encoder = get_encoder(TextEncoder, self.spec, device)
        vectors = encoder.encode_texts(concatenate_columns(columns), is_query, report_progress)
        column_weights = np.array([weight for _, weight in columns], np.float32)
        column_vectors = np.stack(np.split(vectors, len(columns)))
        return normalize_rows(np.tensordot(column_weights, column_vectors, 1))

    def project_term_matrix(self, term_matrix: "csr_array") -> "FloatArray | csr_array":
        """Return the embeddings of the rows of the document-term matrix `term_matrix`."""
        if self.spec["method"] == "tfidf":
            return term_matrix
        if self.spec["method"] == "lda":
            from kinvec.encoders.lda_inference import infer_topic_mixtures

            return infer_topic_mixtures(term_matrix, self.arrays["projection"])
        return self.center_and_whiten(normalize_rows(term_matrix @ self.arrays["projection"]))

    def center_and_whiten(self, vectors: FloatArray) -> FloatArray:
        """Apply any fitted centering and whitening to the nonzero `vectors`, and renormalize."""
        if "centre" not in self.arrays:
            return vectors
        vectors = (vectors - self.arrays["centre"]) * vectors.any(axis=1, keepdims=True)
        if "whitening" in self.arrays:
            vectors = vectors @ self.arrays["whitening"]
        return normalize_rows(vectors)


def load_content_encoders(
    specs: Sequence[EncoderSpec], arrays: NamedArrays
) -> list[ContentEncoder]:
    """Return an encoder for each of `specs`, with its arrays from a model's stored `arrays`."""
    encoders = []
    for encoder_index, spec in enumerate(specs):
        prefix = f"part{encoder_index}."
        encoder_arrays = {
            array_name.removeprefix(prefix): array
            for array_name, array in arrays.items()
            if array_name.startswith(prefix)
        }
        encoders.append(ContentEncoder(spec, encoder_arrays))
    return encoders


def get_encoder_arrays(encoders: Sequence[ContentEncoder]) -> dict[str, Array]:
    """Return the arrays of `encoders` under their stored names."""
    return {
        f"part{encoder_index}.{array_name}": array
        for encoder_index, encoder in enumerate(encoders)
        for array_name, array in encoder.arrays.items()
    }
