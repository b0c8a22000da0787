"""Word analogy and word similarity benchmarks, with gensim's result types."""

from itertools import groupby
from typing import Protocol, TypedDict

from kinvec.errors import InputError
from kinvec.io.readers.word_benchmarks import AnalogyQuestion, WordPair
from kinvec.metrics.word_similarity import compute_pair_cosines, grade_analogies
from kinvec.model.model import Model


class AnalogySection(TypedDict):
    """The correctly and incorrectly answered questions of one section of an analogy file."""

    section: str
    correct: list[tuple[str, ...]]
    incorrect: list[tuple[str, ...]]


class CorrelationResult(Protocol):
    """A SciPy correlation result, which also unpacks as `(statistic, pvalue)`."""

    statistic: float
    pvalue: float

    def __getitem__(self, index: int, /) -> float: ...


def score_analogies(
    model: Model,
    questions: list[AnalogyQuestion],
    vocabulary_limit: int,
    case_insensitive: bool,
    include_unknown: bool,
) -> tuple[float, list[AnalogySection]]:
    """Return the accuracy on `questions`, and the results by section followed by the total."""
    fold_case = str.upper if case_insensitive else str
    correctness_flags = grade_analogies(model, questions, vocabulary_limit, fold_case)
    sections: list[AnalogySection] = []
    graded_questions = zip(questions, correctness_flags, strict=True)
    for name, section_questions in groupby(graded_questions, lambda pair: pair[0].section):
        section = AnalogySection(section=name, correct=[], incorrect=[])
        for question, is_correct in section_questions:
            words = tuple(map(fold_case, question[1:]))
            if is_correct:
                section["correct"].append(words)
            elif is_correct is not None or include_unknown:
                section["incorrect"].append(words)
        sections.append(section)
    total_section = AnalogySection(
        section="Total accuracy",
        correct=[words for section in sections for words in section["correct"]],
        incorrect=[words for section in sections for words in section["incorrect"]],
    )
    question_count = len(total_section["correct"]) + len(total_section["incorrect"])
    return len(total_section["correct"]) / (question_count or 1), [*sections, total_section]


def score_word_pairs(
    model: Model,
    word_pairs: list[WordPair],
    vocabulary_limit: int,
    case_insensitive: bool,
    include_unknown: bool,
) -> tuple[CorrelationResult, CorrelationResult, float]:
    """Return the Pearson and Spearman correlations, and the percentage of unknown `word_pairs`."""
    from scipy.stats import pearsonr, spearmanr

    fold_case = str.upper if case_insensitive else str
    cosines = compute_pair_cosines(model, word_pairs, vocabulary_limit, fold_case)
    rated_cosines = [
        (pair.rating, cosine or 0.0)
        for pair, cosine in zip(word_pairs, cosines, strict=True)
        if cosine is not None or include_unknown
    ]
    if len(rated_cosines) < 2:
        raise InputError(
            f"`pairs` must have at least 2 pairs of in-vocabulary words; got {len(rated_cosines)} "
            f"of {len(word_pairs):,}."
        )
    ratings, scores = zip(*rated_cosines, strict=True)
    unknown_percentage = 100 * cosines.count(None) / len(word_pairs)
    return pearsonr(ratings, scores), spearmanr(ratings, scores), unknown_percentage
