"""`Model`, the class that trainers and `kinvec.load` return."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from numpy.typing import ArrayLike

from kinvec.data.dictionary import Dictionary
from kinvec.data.keys import require_iterable
from kinvec.errors import InputError
from kinvec.model.query_options import ImageSource, Key, create_content_option_error
from kinvec.model.recommendation_queries import RecommendationQueries
from kinvec.model.similarity_queries import DenseOrSparseMatrix, SimilarityQueries, to_finite_matrix
from kinvec.search.scalar_quantization import QuantizedMatrix
from kinvec.typing import FloatArray
from kinvec.validation import check_integer


class Model(SimilarityQueries, RecommendationQueries):
    """A read-only embedding model: `matrix[i]` is the vector of `keys[i]`.

    `model[key]`, `key in model`, `len(model)` and iteration work as on a dictionary. A single query
    raises `UnknownKeyError` for an unknown key; a batch lists it in that query's `ignored`. A zero
    vector is never a hit and has no neighbors.

    Args:
        keys: Distinct keys, one per row. An integer is converted to a string.
        matrix: The vectors, as a finite 2-D array. It is copied to float32.

    Raises:
        InputError: If a key is duplicated, `matrix` is not finite, or the lengths differ.
    """

    stored_class_name = "vectors"

    def __init__(self, keys: Iterable[Key], matrix: ArrayLike) -> None:
        dictionary = Dictionary(map(str, require_iterable(keys, "keys")))
        vectors = to_finite_matrix(matrix, "matrix")
        if len(vectors) != len(dictionary) or not vectors.size:
            raise InputError(
                f"`matrix` must be non-empty, with one row per key; got shape {vectors.shape} "
                f"for {len(dictionary):,} keys."
            )
        self._set_data(dictionary, {"vectors": vectors}, {})

    def __repr__(self) -> str:
        return f"Model({len(self):,} keys, {self.info['dim']} dimensions)"

    def _repr_html_(self) -> str:
        from kinvec.model.html_repr import render_model_html

        return render_model_html(self, self.terms if self.is_sparse else None)

    @cached_property
    def users(self) -> "Model":
        """A model of the user vectors. Raises InputError without `has_histories`."""
        recommender = self.recommender
        arrays = {"vectors": recommender.user_vectors}
        return Model.from_arrays(recommender.user_resolver.dictionary, arrays, {"kind": "users"})

    def prepare(self, compile_kernels: bool = True) -> None:
        """Load everything that queries would load lazily, before serving many of them.

        Args:
            compile_kernels: Whether to load the search kernels and build their indexes. If False,
                each type of query is only run once.
        """
        if compile_kernels:
            self._warm_up_indexes()
        first_key = self.dictionary.get_key(0)
        self.similar_many([first_key, "\0"])  # an unknown key also builds the label index
        if self.has_histories:
            self.recommend_many(histories=[[first_key], []])

    def _warm_up_indexes(self) -> None:
        self.vector_index.warm_up()
        if self.has_histories:
            self.recommender.scorer.warm_up()
            if ranker := self.recommender.ranker:
                ranker.warm_up()

    def select_first_keys(self, count: int) -> "Model":
        """Return a model of the first keys, which in a trained model are the most frequent.

        Args:
            count: The number of keys.

        Returns:
            This model if it has at most `count` keys. Otherwise a model with vectors, counts and
                labels, but no users, content encoders or index.

        Raises:
            InputError: If `count` is not a positive integer, or the model is sparse.
        """
        if count >= len(self):
            return self
        count = check_integer("count", count)
        if isinstance(self.stored_vectors, QuantizedMatrix):
            self.verify_checksums()  # the dequantized copy cannot be verified later
        key_counts = self.dictionary.counts
        keys = map(self.dictionary.get_key, range(count))
        dictionary = Dictionary(keys, None if key_counts is None else key_counts[:count])
        arrays = {
            name: array for name, array in self.arrays.items() if name.startswith("labels.keys.")
        }
        arrays["vectors"] = self.dense_matrix[:count]
        if self.key_resolver.has_labels:
            arrays["labels.indices"] = self.arrays["labels.indices"][:count]
        info = self.info.copy()
        info.pop("parts", None)
        return Model.from_arrays(dictionary, arrays, info)

    # Subclasses implement the remaining members. They are declared here because `kinvec.load`
    # returns a `Model`, whichever subclass the file names.

    @property
    def phrases(self) -> list[str]:
        """The keys that are multi-word phrases, in row order; empty without `phrases=True`."""
        return []

    @property
    def terms(self) -> Dictionary:
        """The term of each column of a TF-IDF `matrix`. Other models raise InputError."""
        raise InputError(
            "`terms` requires a catalog model trained with `method='tfidf'`; got a dense model."
        )

    def segment(self, text: str) -> list[str]:
        """Tokenize a text as in training, joining phrases and removing stop words.

        Args:
            text: The text.

        Returns:
            The tokens.

        Raises:
            InputError: If the model is not from `train_text` with phrases or subwords.
        """
        raise InputError(
            "`segment` requires a text model trained with `phrases=True` or `subwords=True`; "
            f"got a model of kind {self.info.get('kind')!r} with neither."
        )

    def embed_texts(
        self, texts: Iterable[str], device: str | None = None, is_query: bool = False
    ) -> DenseOrSparseMatrix:
        """Embed new texts with the encoder of a content model.

        Args:
            texts: The texts. A value that is not a string counts as empty.
            device: The device of a pretrained encoder; by default a CUDA GPU if there is one.
            is_query: Whether to use the encoder's query prompt instead of its document prompt.

        Returns:
            One row per text: a SciPy CSR array for TF-IDF, and otherwise a dense array.

        Raises:
            InputError: If the model has no text encoder.
        """
        raise create_content_option_error("embed_texts")

    def embed_images(
        self,
        images: Iterable[ImageSource],
        crop: Sequence[float] | None = None,
        device: str | None = None,
    ) -> FloatArray:
        """Embed new images with the encoder of a content model.

        Args:
            images: Paths, binary files, PIL images or arrays.
            crop: The region of each image as (left, top, right, bottom), in pixels or as fractions.
            device: The encoder's device; by default a CUDA GPU if there is one.

        Returns:
            One row per image.

        Raises:
            InputError: If the model has no image encoder, or an image cannot be decoded.
        """
        raise create_content_option_error("embed_images")
