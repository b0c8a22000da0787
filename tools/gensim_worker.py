"""The subprocess of `gensim_process.py`: serves pickled requests from standard input until EOF."""

import importlib
import io
import itertools
import operator
import os
import pickle
import sys
import traceback
from types import ModuleType
from typing import Any

OPERATIONS = {
    "import_module": importlib.import_module,
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "list": list,
    "call": lambda function, arguments, keywords: function(*arguments, **keywords),
}
_objects_by_id: dict[int, object] = {}
_object_ids = itertools.count(1)


def register_object(value: object) -> int:
    """Store a reference to `value` until the client releases it; return its object id."""
    object_id = next(_object_ids)
    _objects_by_id[object_id] = value
    return object_id


class ResultPickler(pickle.Pickler):
    """Pickles `result`, replacing each proxied object with its persistent id."""

    result: object

    def persistent_id(self, value: object) -> int | None:
        # A nested callable is part of another value's pickle, such as an array's constructor.
        requires_proxy = value is self.result and (callable(value) or isinstance(value, ModuleType))
        if requires_proxy or type(value).__module__.partition(".")[0] == "gensim":
            return register_object(value)
        return None


class RequestUnpickler(pickle.Unpickler):
    """Replaces each proxy's id with its object."""

    def persistent_load(self, object_id: int) -> object:
        return _objects_by_id[object_id]


def serialize_result(result: object) -> bytes:
    pickler = ResultPickler(output_buffer := io.BytesIO())
    pickler.result = result
    pickler.dump(result)
    return output_buffer.getvalue()


def execute_request(request_bytes: bytes) -> Any:
    operation, arguments = RequestUnpickler(io.BytesIO(request_bytes)).load()
    return OPERATIONS[operation](*arguments)


def serve_requests() -> None:
    reply_stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # printed output must not corrupt a reply
    while sys.stdin.buffer.peek(1):
        working_directory, released_ids, request_bytes = pickle.load(sys.stdin.buffer)
        for object_id in released_ids:
            del _objects_by_id[object_id]
        try:
            os.chdir(working_directory)
            reply = None, serialize_result(execute_request(request_bytes))
        except Exception:
            reply = traceback.format_exc(), None
        pickle.dump(reply, reply_stream)
        reply_stream.flush()


if __name__ == "__main__":
    sys.path += sys.argv[1:]
    serve_requests()
