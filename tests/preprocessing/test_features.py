"""Tests of `Features`, `FeatureEncoder` and the `encode` command."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from scipy.sparse import load_npz
from sklearn.utils.estimator_checks import parametrize_with_checks

from kinvec import FeatureEncoder, Features, Model
from kinvec.errors import InputError
from tests.support.paths import FIXTURE_DIRECTORY


@pytest.fixture(scope="module")
def customers():
    """A table with 200 countries, of which the even-numbered ones have a higher mean income."""
    rng = np.random.default_rng(0)
    country_indices = np.arange(4000) % 200
    return pl.DataFrame(
        {
            "gender": ["f", "m", "f", None] * 1000,
            "country": [f"c{i}" for i in country_indices],
            "income": np.round(rng.normal(50 - 30 * (country_indices % 2), 5), 1),
            "zip": rng.integers(5, size=4000) + 10_000,
            "likes": rng.choice(["tea|jazz", "jazz", "chess|tea"], 4000),
        }
    )


@parametrize_with_checks(
    [FeatureEncoder(), FeatureEncoder(categorical=[0], max_one_hot=1, large="embedding")]
)
def test_transformer_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_encoding_is_inferred_for_each_column(customers):
    features = Features.fit(customers)
    actual = [
        (column.encoding, len(column.categories), column.dim, column.parameter_count)
        for column in features.columns
    ]
    assert actual == [
        ("one-hot", 2, 2, 0),
        ("index", 200, 4, 800),
        ("number", 0, 1, 0),
        ("one-hot", 5, 5, 0),
        ("multi-hot", 3, 3, 0),
    ]
    new_table = {
        "likes": ["tea|polo"],
        "zip": [1],
        "income": [7.5],
        "Country": ["c1"],
        "gender": ["x"],
    }
    row = dict(zip(features.names(), features.transform(new_table)[0], strict=True))
    assert {name: value for name, value in row.items() if value} == {
        "country": 2,
        "income": 7.5,
        "likes=tea": 1,
    }


def test_files_and_data_frames_encode_identically(customers, write_file):
    expected = Features.fit(customers).transform(customers)
    csv_text = customers.write_csv(separator=";", decimal_comma=True, null_value="?")
    for source in (
        write_file("Survey\n\n" + csv_text),
        customers.write_ndjson(path := write_file("", "p.jsonl")) or path,
    ):
        assert (Features.fit(source).transform(source, sparse=True).toarray() == expected).all()
    pytest.importorskip("pyarrow")
    pytest.importorskip("pandas")
    for source in (customers.to_pandas(), customers.to_arrow(), customers):
        assert (FeatureEncoder().fit_transform(source) == expected).all()
    output_frame = (
        FeatureEncoder(drop=[0]).set_output(transform="pandas").fit_transform(customers.to_pandas())
    )
    assert list(output_frame)[:2] == ["country", "income"]


def test_multi_valued_and_date_columns_are_detected(write_file):
    genres = [" / ".join(pair) for pair in itertools.permutations("剧爱武幻喜", 2)]
    rows = [f"{genre},1970-01-{i + 1:02},a/b{i}" for i, genre in enumerate(genres)]
    features = Features.fit(path := write_file("\n".join(["kind,date,link", *rows])))
    assert [column.encoding for column in features.columns] == ["multi-hot", "number", "one-hot"]
    assert features.transform(path)[1, :6].tolist() == [1, 0, 1, 0, 0, 86_400]


def test_header_is_detected_above_text_columns(write_file):
    features = Features.fit(write_file("colour,shape\nred,round\nred,flat\nblue,flat\n"))
    assert features.names() == ["colour=red", "colour=blue", "shape=flat", "shape=round"]
    assert Features.fit(write_file("red,round\nred,flat\nblue,flat\n")).names()[0] == "1=red"


def test_non_numeric_value_in_numeric_column_raises(write_file):
    path = write_file(
        "age,town\n" + "".join(f"{i},x\n" for i in range(1, 50)) + "about 7,y\nNA,y\n"
    )
    with pytest.raises(InputError, match=r"line 51.*about 7.*categorical"):
        Features.fit(path)
    assert Features.fit(path, categorical="age")["age"].encoding == "index"


@pytest.mark.parametrize("first_row", ["x,unknown", "x,about 7", "z,about 7.5", "z,inf"])
@pytest.mark.parametrize("title_row", ["", "Survey,spring\n"])
def test_non_numeric_value_in_first_row_is_not_parsed_as_header(write_file, title_row, first_row):
    rows = "".join(f"x,{i}\n" for i in range(1, 50))
    with pytest.raises(InputError, match=f"line {3 if title_row else 2}.*categorical='age'"):
        Features.fit(write_file(f"{title_row}town,age\n{first_row}\n{rows}"))
    features = Features.fit(write_file(f"{title_row}town,age in 2020\n{rows}"))
    assert [column.name for column in features.columns] == ["town", "age in 2020"]


def test_pca_embeddings_cluster_similar_categories(customers):
    features = Features.fit(customers, large="embedding")
    model = Model(features["country"].categories, features["country"].vectors)
    neighbor_lists = model.similar_many(model, k=3)
    has_same_parity = [
        int(key[1:]) % 2 == i % 2 for i, hits in enumerate(neighbor_lists) for key in hits.keys
    ]
    assert np.mean(has_same_parity) > 0.95
    assert not features.transform(customers.with_columns(country=pl.lit("new")))[:, 2:6].any()


def test_pretrained_model_embeds_a_column(toy_model):
    table = {"who": ["man", "king|queen", "nobody"]}
    vectors = Features.fit(table, vectors={"who": toy_model}).transform(table)
    assert vectors.tolist() == [[0, 0, 1, 0], [1.5, 0.5, 1, 0], [0, 0, 0, 0]]


def test_encode_command_reports_saves_and_reuses_the_encoder(
    run_cli, customers, write_file, tmp_path
):
    path = write_file(customers.write_csv(), "customers.csv")
    encoder_path = tmp_path / "encoder.kinvec"
    result = run_cli("encode", path, "-o", tmp_path / "out.csv", "--save", encoder_path)
    country_row = " ".join(result.stdout.splitlines()[2].split()[:11])
    assert country_row == "country 200 index 4 200 x 4 = 800 3.2 kB"
    expected = Features.fit(customers).transform(customers)
    assert (pl.read_csv(tmp_path / "out.csv").to_numpy() == expected).all()
    subset_path = write_file(customers[5:7].write_csv(), "subset.csv")
    readers_by_suffix = {
        "npz": lambda path: load_npz(path).toarray(),
        "npy": np.load,
        "parquet": lambda path: pl.read_parquet(path).to_numpy(),
    }
    for suffix, read_output in readers_by_suffix.items():
        output_path = tmp_path / f"o.{suffix}"
        result = run_cli("encode", subset_path, "--using", encoder_path, "-o", output_path)
        assert result.exit_code == 0
        assert (read_output(output_path) == expected[5:7]).all()
    result = run_cli("encode", path, "--buckets", 50, "--drop", 1, "--json")
    column_reports = json.loads(result.stdout)["columns"]
    assert (column_reports[0]["categories"], column_reports[0]["parameters"]) == (50, 150)
    assert "also an input" in run_cli("encode", path, "-o", path).stderr
    result = run_cli("encode", write_file("id,b\n1,2\n"), "--using", encoder_path)
    assert "no column 'gender'" in result.stderr


def test_encode_command_escapes_formulas_in_column_names(run_cli, write_file, tmp_path):
    path = write_file("id,=cmd\n1,a\n2,a\n")
    run_cli("encode", path, "--drop", "id", "--categorical", "=cmd", "-o", tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text().startswith("'=cmd=a\n")


def test_format_version_1_encoder_loads():
    features = Features.load(FIXTURE_DIRECTORY / "format-1-features.kinvec")
    table = {"age": [30], "sex": ["m"], "town": ["Oslo"], "who": ["b"]}
    assert features.transform(table).tolist() == [[30, 0, 1, 317, 3, 4]]


def test_transform_reuses_the_fitted_number_formats(write_file):
    csv_text = "price;day;rooms;note;new\n12.500,50;2020-01-01;None;[deleted];TRUE\n"
    csv_text += "3,75;N/A;many;ok;FALSE\n"
    features = Features.fit(write_file(csv_text))
    new_rows = {
        "price": ["1.250"],
        "day": [19700102],
        "rooms": ["None"],
        "note": ["[deleted]"],
        "new": [True],
    }
    assert features.transform(new_rows).tolist() == [[1250, 86_400, 1, 0, 1, 0, 1, 0]]


def test_date_order_is_stored_and_ambiguous_order_raises():
    features = Features.fit({"day": ["25/03/2024", "01/02/2024"]})
    assert features.transform({"day": ["02/01/1970"]}).tolist() == [[86_400]]
    with pytest.raises(InputError, match=r"date order .* is ambiguous"):
        Features.fit({"day": ["02/01/2024", "01/02/2024"]})


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        (",colour,height\n0,red,5\n1,red,7\n2,blue,9\n", ["colour", "height"]),
        ("colour,height,\nred,5,\nblue,9,\n", ["colour", "height"]),
        ("land,2019,2020\nPeru,1,2\nChad,3,4\n", ["land", "2019", "2020"]),
    ],
)
def test_headers_with_blank_or_numeric_names_are_parsed(write_file, text, expected_names):
    assert [column.name for column in Features.fit(write_file(text)).columns] == expected_names
