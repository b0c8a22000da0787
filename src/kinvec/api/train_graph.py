"""The public function that trains node embeddings."""

from kinvec.algorithms.graph import fit_graph
from kinvec.algorithms.graph_config import GRAPH_PARAMETERS, get_default_graph_settings
from kinvec.algorithms.recommenders.assembly import assemble_model
from kinvec.algorithms.word2vec.config import check_word2vec_device
from kinvec.io.readers.graph import read_graph
from kinvec.io.tabular.sources import TableSource, bind_query
from kinvec.metadata import ModelInfo
from kinvec.model.model import Model
from kinvec.training.checkpoint import CheckpointTarget, open_checkpoint
from kinvec.training.loop import ProgressCallback
from kinvec.training.parameters import validate_settings
from kinvec.validation import drop_none


def train_graph(
    *sources: TableSource,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    directed: bool | None = None,
    labels: TableSource | None = None,
    encoding: str | None = None,
    query: str | None = None,
    p: float | None = None,
    q: float | None = None,
    walks: int | None = None,
    walk_length: int | None = None,
    dim: int | None = None,
    window: int | None = None,
    epochs: int | None = None,
    negative: int | None = None,
    sample: float | None = None,
    lr: float | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    checkpoint: CheckpointTarget = None,
    checkpoint_every: float | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Train node embeddings on random walks with node2vec, which is DeepWalk if `p` and `q` are 1.

    Args:
        *sources: Edge lists with one edge per row, as paths, database URLs or in-memory tables;
            or networkx graphs or SciPy adjacency matrices.
        source: The source node column. By default it is inferred from the column names.
        target: The target node column. By default it is inferred from the column names.
        weight: The edge weight column, or "none". By default it is inferred.
        directed: Whether walks follow edges only from source to target. The default is True if a
            column has a name such as "follower" or "followee", and for a networkx `DiGraph` or an
            asymmetric matrix.
        labels: A table of node ids and display names.
        encoding: The text encoding of the files. By default it is detected.
        query: The SQL query that is run on each database in `sources`.
        p: The node2vec return parameter, 1 by default. Higher values reduce backtracking.
        q: The node2vec in-out parameter, 1 by default. Higher values keep walks local.
        walks: The number of walks per node, 10 by default.
        walk_length: The number of nodes per walk, 80 by default.
        dim: The embedding dimension. The default is 128, or 32 for up to 200 nodes.
        window: The maximum context window size on each side, 10 by default.
        epochs: The number of training epochs. The default is 1, or more for up to 1,500 nodes.
        negative: The number of negative samples per positive, 5 by default.
        sample: The subsampling threshold. The default is 0.001, or 0 for up to 1,000 nodes.
        lr: The initial learning rate, 0.025 by default.
        seed: The random seed, 1 by default. Results are reproducible with one thread.
        threads: The number of threads. The default is the number of available cores.
        device: "cpu" (the default), "cuda" or "cuda:N".
        checkpoint: The path of a checkpoint file. An interrupted run resumes from it when the call
            is repeated. It is deleted when the call returns.
        checkpoint_every: The interval between checkpoints in seconds. The default is 60, or more
            if writes are slow.
        progress: A callback that receives a `Progress` several times a second.

    Returns:
        The trained model. `recommend(user=node)` predicts new links from a node.

    Raises:
        InputError: An argument is invalid, or the input has no valid edge.
        FileNotFoundError: A path does not exist.
        DivergedError: Training diverged because `lr` is too high.
    """
    options = drop_none(locals())
    with open_checkpoint(checkpoint, checkpoint_every, options) as callback:
        hyperparameters = {name: options.get(name) for name in GRAPH_PARAMETERS}
        overrides = validate_settings(hyperparameters, GRAPH_PARAMETERS)
        check_word2vec_device(overrides)
        columns = {"source": source, "target": target, "weight": weight}
        dataset = read_graph(bind_query(sources, query), columns, directed, labels, encoding)
        settings = get_default_graph_settings(len(dataset.interactions.items)) | overrides
        fit_result = fit_graph(dataset.interactions, settings, progress, callback=callback)
        info: ModelInfo = {
            "kind": "graph",
            "directed": dataset.read_stats["directed"],
            "settings": {name: value for name, value in settings.items() if name != "device"},
        }
        return assemble_model(dataset, fit_result, info, repeats=False)
