"""Word analogy and word similarity benchmarks. Matching is case-insensitive."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from kinvec.errors import InputError
from kinvec.formats.load import resolve_model
from kinvec.io.readers.word_benchmarks import (
    AnalogyQuestion,
    WordPair,
    read_analogy_questions,
    read_word_pairs,
)
from kinvec.model.model import Model
from kinvec.text.normalize import normalize_text
from kinvec.typing import StrPath
from kinvec.validation import check_integer

type WordNormalizer = Callable[[str], str]  # maps equivalent words to the same string

DEFAULT_VOCABULARY_LIMIT = 300_000
_CANDIDATE_COUNT = 5  # neighbors per question; case variants of the query words are skipped


@dataclass(frozen=True)
class AnalogyScore:
    """The result of `evaluate_analogies`.

    Attributes:
        accuracy: The fraction of the covered questions that are answered correctly.
        covered: The number of questions whose four words are all in the vocabulary.
        total: The number of questions in the file.
        coverage: `covered` divided by `total`.
        sections: The accuracy in each section that has a covered question.
    """

    accuracy: float
    covered: int
    total: int
    coverage: float
    sections: dict[str, float]


@dataclass(frozen=True)
class PairScore:
    """The result of `evaluate_pairs`.

    Attributes:
        spearman: The Spearman correlation of cosine similarities with the human ratings.
        pearson: The Pearson correlation of the same values.
        covered: The number of pairs whose two words are both in the vocabulary.
        total: The number of pairs in the file.
        coverage: `covered` divided by `total`.
    """

    spearman: float
    pearson: float
    covered: int
    total: int
    coverage: float


def evaluate_analogies(
    model: Model | StrPath, path: StrPath, top: int = DEFAULT_VOCABULARY_LIMIT
) -> AnalogyScore:
    """Measure the accuracy of word vectors on analogy questions, "a is to b as c is to d".

    Args:
        model: A model, or the path of a model or vector file.
        path: A file with four words per line. A line that starts with ":" names a section.
        top: Restrict the vocabulary to this many leading keys of `model`.

    Returns:
        The accuracy, overall and by section, on the questions without out-of-vocabulary words.

    Raises:
        InputError: The file cannot be parsed, or every question has an out-of-vocabulary word.
    """
    questions = read_analogy_questions(path)
    grades = grade_analogies(resolve_model(model), questions, top)
    covered_counts, correct_counts = Counter[str](), Counter[str]()
    for question, is_correct in zip(questions, grades, strict=True):
        if is_correct is not None:
            covered_counts[question.section] += 1
            correct_counts[question.section] += is_correct
    covered_count = covered_counts.total()
    if not covered_count:
        raise InputError(
            f"All {len(questions):,} questions in {path} contain an out-of-vocabulary word."
        )
    return AnalogyScore(
        accuracy=correct_counts.total() / covered_count,
        covered=covered_count,
        total=len(questions),
        coverage=covered_count / len(questions),
        sections={
            section_name: correct_counts[section_name] / question_count
            for section_name, question_count in covered_counts.items()
        },
    )


def evaluate_pairs(
    model: Model | StrPath, path: StrPath, top: int = DEFAULT_VOCABULARY_LIMIT
) -> PairScore:
    """Correlate the cosine similarities of word pairs with human similarity ratings.

    Args:
        model: A model, or the path of a model or vector file.
        path: A file with two words and a rating per line.
        top: Restrict the vocabulary to this many leading keys of `model`.

    Returns:
        The Spearman and Pearson correlations on the pairs without out-of-vocabulary words.

    Raises:
        InputError: The file cannot be parsed, or yields under 2 distinct ratings or cosines.
    """
    import polars as pl

    pairs = read_word_pairs(path)
    cosines = compute_pair_cosines(resolve_model(model), pairs, top)
    covered_pairs = [
        (cosine, pair.rating)
        for cosine, pair in zip(cosines, pairs, strict=True)
        if cosine is not None
    ]
    frame = pl.DataFrame(covered_pairs, ["cosine", "rating"], orient="row")
    if min(column.n_unique() for column in frame) < 2:
        raise InputError(
            f"The vocabulary covers {len(covered_pairs):,} of the "
            f"{len(pairs):,} pairs in {path}; a "
            "correlation requires at least 2 distinct similarities and ratings."
        )
    spearman, pearson = frame.select(
        spearman=pl.corr("cosine", "rating", method="spearman"), pearson=pl.corr("cosine", "rating")
    ).row(0)
    return PairScore(
        spearman, pearson, len(covered_pairs), len(pairs), len(covered_pairs) / len(pairs)
    )


def grade_analogies(
    model: Model,
    questions: list[AnalogyQuestion],
    top: int,
    normalize_word: WordNormalizer = normalize_text,
) -> list[bool | None]:
    """Return whether `model` answers each question correctly; None for an unknown word."""
    model, vocabulary = _restrict_vocabulary(model, top, normalize_word)
    keys_by_index = {}
    for index, question in enumerate(questions):
        words = [normalize_word(word) for word in question[1:]]
        if all(word in vocabulary for word in words):
            keys_by_index[index] = [vocabulary[word] for word in words]
    queries = [([b, c], [a]) for a, b, c, _ in keys_by_index.values()]
    hits_by_query = model.analogy_many(queries, _CANDIDATE_COUNT)
    grades: list[bool | None] = [None] * len(questions)
    for (index, (*query_keys, expected_key)), hits in zip(
        keys_by_index.items(), hits_by_query, strict=True
    ):
        candidate_keys = (vocabulary[normalize_word(key)] for key in hits.keys)
        predicted_key = next((key for key in candidate_keys if key not in query_keys), None)
        grades[index] = predicted_key == expected_key
    return grades


def compute_pair_cosines(
    model: Model, pairs: list[WordPair], top: int, normalize_word: WordNormalizer = normalize_text
) -> list[float | None]:
    """Return the cosine similarity of each of `pairs`; None if a word is out of vocabulary."""
    model, vocabulary = _restrict_vocabulary(model, top, normalize_word)
    cosines: list[float | None] = []
    for first_word, second_word, _ in pairs:
        first_key = vocabulary.get(normalize_word(first_word))
        second_key = vocabulary.get(normalize_word(second_word))
        if first_key is None or second_key is None:
            cosines.append(None)
        else:
            cosines.append(model.similarity(first_key, second_key))
    return cosines


def _restrict_vocabulary(
    model: Model, top: int, normalize_word: WordNormalizer
) -> tuple[Model, dict[str, str]]:
    """Return the model of the first `top` keys, and the first key for each normalized word."""
    model = model.select_first_keys(check_integer("top", top))
    return model, {normalize_word(key): key for key in reversed(model.keys)}
