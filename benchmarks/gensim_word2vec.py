"""The baseline of word2vec.py: gensim_word2vec.py INPUT_MODE TEXT MODEL [--name=value]..."""

import sys
from pathlib import Path

from gensim.models.word2vec import LineSentence, Word2Vec

GENSIM_PARAMETERS = {
    "dim": "vector_size",
    "lr": "alpha",
    "threads": "workers",
    "min-count": "min_count",
}

input_mode, text_path, model_path, *arguments = sys.argv[1:]
flag_values = dict(argument.removeprefix("--").split("=") for argument in arguments)
settings: dict[str, float] = {"sg": flag_values.pop("method", "cbow") == "skipgram"}
settings |= {
    GENSIM_PARAMETERS.get(name, name): int(value) if value.isdigit() else float(value)
    for name, value in flag_values.items()
}

if input_mode == "corpus_file":
    Word2Vec(corpus_file=text_path, **settings).save(model_path)
elif input_mode == "iterable":
    Word2Vec(LineSentence(text_path), **settings).save(model_path)
else:
    import jieba

    lines = Path(text_path).read_text(encoding=input_mode).splitlines()
    Word2Vec(list(map(jieba.lcut, lines)), **settings).save(model_path)
