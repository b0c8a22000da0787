"""Top-10 TF-IDF search baseline with jieba and scikit-learn. Arguments: FILE LANGUAGE FRACTION.

Searches FRACTION of the blocks, which have equal cost, and prints the extrapolated total time.
"""

import sys
import time

start_time = time.perf_counter()

from concurrent.futures import ThreadPoolExecutor  # noqa: E402

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from sklearn.feature_extraction.text import TfidfVectorizer  # noqa: E402

documents = pd.read_csv(sys.argv[1])["text"]
if sys.argv[2] == "chinese":
    import jieba

    jieba.enable_parallel(2)
    documents = " ".join(jieba.cut("\n".join(documents))).split("\n")
stop_words = "english" if sys.argv[2] == "english" else None
tfidf_matrix = TfidfVectorizer(
    stop_words=stop_words, sublinear_tf=True, dtype=np.float32
).fit_transform(documents)
transposed_matrix, search_start_time = tfidf_matrix.T.tocsr(), time.perf_counter()


def search_block(start_row):
    scores = (tfidf_matrix[start_row : start_row + 100] @ transposed_matrix).toarray()
    return np.argpartition(-scores, 11, axis=1)[:, :11]


block_starts = range(0, tfidf_matrix.shape[0], 100)
sampled_starts = block_starts[:: round(1 / float(sys.argv[3]))]
with ThreadPoolExecutor(2) as thread_pool:
    list(thread_pool.map(search_block, sampled_starts))
print(
    search_start_time
    - start_time
    + (time.perf_counter() - search_start_time) * len(block_starts) / len(sampled_starts)
)
