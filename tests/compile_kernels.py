"""Compiles each Triton kernel for an H100, which needs no GPU, and prints its name."""

import triton
from triton.backends.compiler import GPUTarget

from socialrec.nn import pair_activation_triton, relevant_items_triton
from socialrec.nn.attention import triton_backend as attention_triton
from socialrec.nn.sampling import triton_backend as sampling_triton
from socialrec.training import optimizer_triton

CONSTANTS = {"WIDTH": 80, "UNITS": 128, "SLOPE": 0.2}
TYPES = {
    "*i64": "indptr source ids nodes starts i j users targets",
    "*i32": "neighbor labels",
    "i64": "salt",
    "i32": "count fanout width threshold b_rows level_count",
    "fp32": "scale slope lr decay smoothing epsilon",
}


def compile_kernel(kernel, constants=CONSTANTS, **types):
    types = {name: dtype for dtype, names in TYPES.items() for name in names.split()} | types
    constants = {name: constants.get(name, 16) for name in kernel.arg_names if name.isupper()}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    for module in (attention_triton, pair_activation_triton):
        compile_kernel(module._forward)
        compile_kernel(module._backward)
    compile_kernel(sampling_triton._hash_ids, key="*i64", out="*i64")
    compile_kernel(sampling_triton._sample_slots, key="*i64", out="*i64")
    compile_kernel(sampling_triton._fill_dropout_mask, key="*i64")
    compile_kernel(relevant_items_triton._search, {}, out="*i64")
    compile_kernel(optimizer_triton._update_rows)
