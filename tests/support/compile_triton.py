"""Compiles the kernel launches in a JSON file ahead of time: compile_triton.py FILE CAPABILITY

Prints JSON with each kernel's shared memory and whether it uses tensor cores.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def compile_launch(launch, capability):
    kernel = getattr(import_module(launch["module"]), launch["name"])
    signature = launch["signature"]
    pointer_indices = (
        i for i, type_name in enumerate(signature.values()) if type_name.startswith("*")
    )
    alignment_attributes = {(index,): [["tt.divisibility", 16]] for index in pointer_indices}
    kernel_source = ASTSource(kernel, signature, launch["constants"], alignment_attributes)
    compiled_kernel = triton.compile(
        kernel_source, GPUTarget("cuda", capability, 32), launch["options"]
    )
    return {
        "name": launch["name"],
        "shared_bytes": compiled_kernel.metadata.shared,
        "uses_tensor_cores": "mma" in compiled_kernel.asm["ptx"],
    }


if __name__ == "__main__":
    launches = json.loads(Path(sys.argv[1]).read_text())
    json.dump([compile_launch(launch, int(sys.argv[2])) for launch in launches], sys.stdout)
