"""Word analogy and word similarity benchmarks."""

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError

ANALOGY_QUESTIONS_TEXT = (
    ": royal\nMan King Woman Queen\nman king woman apple\n: other\nman king cat lion\n"
)
WORD_PAIRS_TEXT = "king\tman\t9.5\nKing\tqueen\t4\nking\twoman\t5\nking\tlion\t1\n"


def test_analogy_score_reports_accuracy_and_coverage(toy_model, write_file):
    score = kinvec.evaluate_analogies(toy_model, write_file(ANALOGY_QUESTIONS_TEXT))
    assert (score.accuracy, score.covered, score.total) == (0.5, 2, 3)
    assert score.sections == {"royal": 0.5}
    assert (
        kinvec.evaluate_analogies(toy_model, write_file(ANALOGY_QUESTIONS_TEXT), top=4).accuracy
        == 1
    )


def test_case_variant_of_a_query_word_is_not_a_prediction(toy_model, write_file):
    mixed_case_model = kinvec.Model(
        [*toy_model.keys, "WOMAN"], [*toy_model.matrix, [0.7, 1, -0.3, 0]]
    )
    assert (
        kinvec.evaluate_analogies(mixed_case_model, write_file("man king woman queen")).accuracy
        == 1
    )


@pytest.mark.parametrize(
    "content",
    [
        WORD_PAIRS_TEXT,
        "# a comment\n\n" + WORD_PAIRS_TEXT.replace("\t", " ").replace("\n", "\r\n"),
        "Rated pairs\nWord 1,Word 2,Human (mean)\n" + WORD_PAIRS_TEXT.replace("\t", ","),
        WORD_PAIRS_TEXT.replace("\t", ";").replace(".", ",") + ";;\n",
        "".join(
            f'{index},"{line}"\n'
            for index, line in enumerate(WORD_PAIRS_TEXT.replace("\t", '","').split())
        ),
    ],
)
def test_pair_score_is_independent_of_the_file_format(toy_model, write_file, content):
    score = kinvec.evaluate_pairs(toy_model, write_file(content))
    assert (score.spearman, score.covered, score.coverage) == (pytest.approx(0.5), 3, 0.75)
    assert score.pearson == pytest.approx(np.corrcoef([0.5**0.5, 0.5, 0], [9.5, 4, 5])[0, 1])


@pytest.mark.parametrize(
    ("evaluate_benchmark", "content", "expected_message"),
    [
        (
            kinvec.evaluate_pairs,
            WORD_PAIRS_TEXT + "king\tman\n",
            "line 5: expected two words and a number",
        ),
        (kinvec.evaluate_pairs, "a b 1\nking man 2\n", "covers 1 of the 2 pairs"),
        (kinvec.evaluate_pairs, "a b 1\n", "covers 0 of the 1 pairs"),
        (kinvec.evaluate_analogies, WORD_PAIRS_TEXT, "no line of four words"),
        (kinvec.evaluate_analogies, "a b c d\n", "All 1 questions"),
    ],
)
def test_invalid_or_uncovered_benchmark_is_rejected(
    toy_model, write_file, evaluate_benchmark, content, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        evaluate_benchmark(toy_model, write_file(content))
