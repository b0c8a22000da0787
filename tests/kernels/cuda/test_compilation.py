"""Every Triton kernel compiles for sm_80 and sm_90, with the arguments that the drivers pass."""

import inspect
import json
import os

import numpy as np
import pytest

import kinvec
from tests.support.paths import REPOSITORY_ROOT

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
from kinvec.kernels.cuda import least_squares, next_item, runtime, top_k, word2vec  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("TRITON_INTERPRET" not in os.environ, reason="a GPU compiles the kernels"),
]

TYPE_NAMES = {torch.int32: "i32", torch.int64: "i64"}
TYPE_NAMES |= {torch.float16: "fp16", torch.float32: "fp32", torch.float64: "fp64"}
MAX_SHARED_BYTES = 99 * 1024  # per block, on the smallest supported GPUs
KERNELS = {
    name: kernel
    for module in (least_squares, next_item, top_k, word2vec)
    for name, kernel in vars(module).items()
    if hasattr(kernel, "fn") and kernel.fn.__module__ == module.__name__ and name[0] != "_"
}


def describe_launch(kernel, arguments, keywords):
    parameters = inspect.signature(kernel.fn).parameters
    signature = {
        name: f"*{TYPE_NAMES[value.dtype]}"
        if isinstance(value, torch.Tensor)
        else str(parameters[name].annotation).replace("int", "i")
        for name, value in zip(parameters, arguments, strict=False)
    }
    constexpr_arguments = {name: keywords[name] for name in parameters if name in keywords}
    return {
        "module": kernel.fn.__module__,
        "name": kernel.fn.__name__,
        "signature": signature | dict.fromkeys(constexpr_arguments, "constexpr"),
        "constants": constexpr_arguments,
        "options": {name: value for name, value in keywords.items() if name.startswith("num_")},
    }


@pytest.fixture(scope="module")
def launches_path(tmp_path_factory):
    """A JSON file of the distinct launches of each CUDA path, with the GPU's block sizes."""
    launches_by_json, kernel_class = {}, type(word2vec.train_tiles)
    run_kernel = kernel_class.run

    def record_launch(kernel, *arguments, **keywords):
        launch_spec = describe_launch(kernel, arguments, keywords)
        launches_by_json[json.dumps(launch_spec)] = launch_spec
        return run_kernel(kernel, *arguments, **keywords)

    events = {"user": [0, 0, 0, 1, 1, 1], "item": list("abcbcd"), "time": np.arange(6)}
    with pytest.MonkeyPatch.context() as scoped_monkeypatch:
        scoped_monkeypatch.setattr(kernel_class, "run", record_launch)
        scoped_monkeypatch.setattr(runtime, "_INTERPRETER_BLOCK_FACTOR", 1)
        for method in ("skipgram", "cbow"):
            kinvec.train_text([list("abcd")], method=method, dim=100, epochs=1, device="cuda")
        for method in ("next-item", "als"):
            model = kinvec.train_log(events, method=method, epochs=1, repeats=False, device="cuda")
        model.recommend(0, device="cuda")
    path = tmp_path_factory.mktemp("triton") / "launches.json"
    path.write_text(json.dumps(list(launches_by_json.values())))
    return path


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_ahead_of_time(capability, launches_path, run_python):
    script_source = REPOSITORY_ROOT / "tests" / "support" / "compile_triton.py"
    result = run_python(script_source, launches_path, capability, env={"TRITON_INTERPRET": "0"})
    assert result.exit_code == 0, result.stderr
    compiled_kernels = json.loads(result.stdout)
    assert {kernel["name"] for kernel in compiled_kernels} == KERNELS.keys()
    assert max(kernel["shared_bytes"] for kernel in compiled_kernels) <= MAX_SHARED_BYTES
    tensor_core_kernels = {
        kernel["name"] for kernel in compiled_kernels if kernel["uses_tensor_cores"]
    }
    assert tensor_core_kernels == {"train_tiles", "compute_group_bounds"}
