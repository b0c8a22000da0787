"""The baseline for `kinvec serve`: FastAPI around gensim. Arguments: VECTORS PORT WORKERS."""

import sys

import uvicorn
from fastapi import FastAPI
from gensim.models import KeyedVectors

vectors, app = KeyedVectors.load_word2vec_format(sys.argv[1], binary=True), FastAPI()


@app.get("/similar")
async def get_similar(key: str, k: int = 10):
    hits = vectors.most_similar(key, topn=k)
    return {"hits": [{"key": key, "score": score} for key, score in hits], "ignored": []}


if __name__ == "__main__":
    options = {"port": int(sys.argv[2]), "workers": int(sys.argv[3]), "log_level": "warning"}
    uvicorn.run("gensim_server:app", access_log=False, **options)
