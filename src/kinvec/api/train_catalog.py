"""The public function that embeds a catalog's items by their descriptions."""

from collections.abc import Iterable, Mapping

from kinvec.algorithms.content.assembly import ItemMetadata, build_content_model
from kinvec.algorithms.content.config import CATALOG_METHODS, CATALOG_PARAMETERS, CatalogConfig
from kinvec.algorithms.content.text import (
    apply_pretrained_encoder,
    create_term_spec,
    fit_term_encoder,
    get_default_catalog_settings,
)
from kinvec.io.readers.catalog import TextColumns, read_catalog
from kinvec.io.readers.corpus.word_lists import WordList
from kinvec.io.tabular.sources import TableSource, bind_query
from kinvec.metadata import ModelInfo, Settings
from kinvec.model.model import Model
from kinvec.model.query_options import to_key_list
from kinvec.training.loop import ProgressCallback
from kinvec.training.parameters import create_config, validate_settings
from kinvec.typing import StrPath
from kinvec.validation import drop_none, reject_unused_options


def train_catalog(
    *sources: TableSource,
    id: str | None = None,
    text: TextColumns | None = None,
    label: str | None = None,
    attribute: str | int | Iterable[str | int] | None = None,
    stopwords: WordList = None,
    user_dict: WordList = None,
    vectors: Model | StrPath | None = None,
    encoding: str | None = None,
    query: str | None = None,
    method: str | None = None,
    ngrams: int | None = None,
    characters: bool | None = None,
    tf: str | None = None,
    min_count: int | None = None,
    dim: int | None = None,
    seed: int | None = None,
    encoder: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Embed each item of a catalog by its text, for content-based and cold-start retrieval.

    Args:
        *sources: Tables with one item per row, as paths, database URLs or in memory; or
            directories of text files.
        id: The item id column. By default it is inferred from its name, or is the first column.
        text: The text column, a list of columns, or a mapping from columns to weights. The default
            is the column with the longest values.
        label: The column of display names. By default it is inferred from the column names.
        attribute: The column or columns to store for `where` filters. No other column is stored,
            besides the id and the label.
        stopwords: A path or an iterable that replaces the built-in stop words, or "none".
        user_dict: The words that the tokenizer must not split, as a path or an iterable.
        vectors: Word embeddings for the method "words", as a model or a path. By default they are
            trained on the catalog.
        encoding: The text encoding of the files. By default it is detected.
        query: The SQL query that is run on each database in `sources`.
        method: "tfidf", "lsa", "lda", "words" or "encoder". The default is "tfidf", unless
            `encoder` or `vectors` implies another.
        ngrams: The maximum word n-gram length. The default is 1, or for "tfidf" 3 below 20,000
            items and otherwise 2.
        characters: Whether Chinese characters are terms, instead of n-grams of Chinese words. The
            default is True.
        tf: The term frequency: "log" for 1 + log(count), or "raw". The default is "log", or "raw"
            for "lda".
        min_count: The minimum document frequency. The default is 1 for words and 2 for n-grams.
        dim: The embedding dimension or number of topics. The default depends on the catalog size.
        seed: The random seed, 1 by default.
        encoder: A pretrained sentence encoder, as a Hugging Face model name or a directory. The
            default is an English or a multilingual MiniLM, depending on the text.
        device: The PyTorch device of the encoder. The default is a CUDA GPU if there is one.
        threads: The number of threads. The default is the number of available cores.
        progress: A callback that receives a `Progress` during encoding or word2vec training.

    Returns:
        The model, which also embeds new text, as in `similar(text=...)`.

    Raises:
        InputError: An argument is invalid or has no effect on `method`, or the input has no terms.
        FileNotFoundError: A path does not exist.
        MissingExtraError: The method is "encoder", and the extra "encoders" is not installed.
    """
    overrides = _validate_options(drop_none(locals()))
    attribute_columns = [] if attribute is None else to_key_list(attribute)
    sources = bind_query(sources, query)
    catalog = read_catalog(sources, id, text, label, encoding, attribute_columns)
    columns, method = catalog.weighted_texts, str(overrides["method"])
    settings = {"method": method, **get_default_catalog_settings(method, columns), **overrides}
    config = create_config(CatalogConfig, settings)
    if method == "encoder":
        encoder_fit = apply_pretrained_encoder(columns, config, progress)
    else:
        spec = create_term_spec(config, stopwords, user_dict)
        encoder_fit = fit_term_encoder(columns, spec, config, vectors, progress)
    encoder_fit.encoder.spec |= {"dim": encoder_fit.embeddings.shape[1], "weight": 1.0}
    info = ModelInfo(kind="catalog", roles=catalog.column_roles) | encoder_fit.info
    info["settings"] = settings
    items = ItemMetadata.from_catalog(catalog)
    return build_content_model(items, [encoder_fit.encoder], encoder_fit.embeddings, info)


def _validate_options(options: Mapping[str, object]) -> Settings:
    """Return the hyperparameters in `options`, with the explicit or implied method."""
    hyperparameters = {name: options.get(name) for name in CATALOG_PARAMETERS}
    overrides = validate_settings(hyperparameters, CATALOG_PARAMETERS)
    if "encoder" in options:
        overrides.setdefault("method", "encoder")
    method = str(overrides.setdefault("method", "words" if "vectors" in options else "tfidf"))
    method_specific_names = {name for names in CATALOG_METHODS.values() for name in names}
    unused_names = method_specific_names.difference(CATALOG_METHODS[method])
    reject_unused_options(options.keys() & unused_names, f"with `method={method!r}`")
    if "vectors" in options:
        reject_unused_options(options.keys() & {"dim"}, "with `vectors`")
    return overrides
