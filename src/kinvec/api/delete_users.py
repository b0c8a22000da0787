"""Deleting users from a model of interactions or of a graph."""

import logging
from collections.abc import Iterable

from kinvec.api.index import copy_index_and_quantization, remove_index_and_quantization
from kinvec.data.keys import require_iterable, to_key
from kinvec.formats.load import resolve_model
from kinvec.model.integrity import verify_before_rewrite
from kinvec.model.model import Model
from kinvec.model.user_data import remove_users
from kinvec.typing import StrPath

_MAX_LOGGED_IDS = 10


def delete_users(model: Model | StrPath, users: Iterable[str | int]) -> Model:
    """Return a new model without the ids, histories, features and vectors of `users`.

    Item vectors and the other users' vectors do not change. In a graph, the users' nodes, labels
    and edges are deleted.

    Args:
        model: A model from `train_log` or `train_graph`, or its path. It is not modified.
        users: The user ids to delete. Unknown ids are logged as a warning.

    Returns:
        The model without those users.

    Raises:
        InputError: `model` has no users, or `users` is not a collection of ids.
    """
    model = resolve_model(model)
    verify_before_rewrite(model)
    user_dictionary = model.users.dictionary
    keys = (to_key(user) for user in require_iterable(users, "users"))
    user_ids = list(dict.fromkeys(key for key in keys if key is not None))
    unknown_ids = [key for key in user_ids if user_dictionary.find_id_row(key) is None]
    if unknown_ids:
        logging.getLogger("kinvec").warning(
            "User ids that are not in the model: %s (%s%s).",
            f"{len(unknown_ids):,}",
            ", ".join(map(repr, unknown_ids[:_MAX_LOGGED_IDS])),
            ", ..." if len(unknown_ids) > _MAX_LOGGED_IDS else "",
        )
    if model.info["kind"] == "graph":  # item rows change, so an index must be rebuilt
        filtered_model = remove_users(remove_index_and_quantization(model), user_ids)
        return copy_index_and_quantization(model, filtered_model)
    return remove_users(model, user_ids)
