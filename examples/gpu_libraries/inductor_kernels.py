"""Inductor's templates for mm, addmm and bmm, from the PyTorch that is installed.

Inductor writes a kernel for each problem. Here it writes them for symbolic sizes, as under
`torch.compile(dynamic=True)`, so that one binary serves a whole sweep. It has no public way to do so, and
this file follows PyTorch 2.11.
"""

from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import triton
from sources import kernels

import muster_triton

DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "tf32": "float32",
    "i8": "int8",
    "i32": "int32",
}


def written(operation, dtype, layouts, out, choice, fixed):
    """The kernel, and what each of its sizes stands for. `fixed` has the sizes that are not symbolic."""
    import torch
    from torch._dynamo.source import ConstantSource
    from torch._inductor import ir, select_algorithm
    from torch._inductor.graph import GraphLowering
    from torch._inductor.kernel import bmm, mm, mm_common
    from torch._inductor.virtualized import V
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    shapes, device = ShapeEnv(), torch.device("cpu")
    hints = {"batch": 3, "m": 517, "n": 523, "k": 541}
    sizes = {name: shapes.create_symbol(hint, ConstantSource(name)) for name, hint in hints.items()}
    batch, m, n, k = (sizes | fixed).values()

    def matrix(dtype, rows, columns, strides):
        shape = [rows, columns]
        if operation == "bmm":
            shape, strides = [batch, *shape], [rows * columns, *strides]
        return ir.FixedLayout(device, getattr(torch, DTYPES[dtype]), shape, strides)

    inputs = {
        "a": matrix(dtype, m, k, [k, 1] if layouts[0] == "row" else [1, m]),
        "b": matrix(dtype, k, n, [n, 1] if layouts[1] == "row" else [1, k]),
    }
    output, epilogue = matrix(out, m, n, [n, 1]), select_algorithm.identity
    if operation == "addmm":
        inputs = {"bias": matrix(out, m, n, [0, 1]), **inputs}
        epilogue = mm_common.addmm_epilogue(output.dtype, 1, 1)
    constants = {
        "BLOCK_M": choice.block_m,
        "BLOCK_N": choice.block_n,
        "BLOCK_K": choice.block_k,
        "GROUP_M": 8,
        "EVEN_K": "k" in fixed and k % choice.block_k == 0,
        "ALLOW_TF32": dtype == "tf32",
        "USE_FAST_ACCUM": False,
        "ACC_TYPE": "tl.int32" if dtype == "i8" else "tl.float32",
    }
    graph = GraphLowering(torch.fx.symbolic_trace(lambda: None), shape_env=shapes)
    buffers = {
        name: ir.StorageBox(ir.InputBuffer(name=name, layout=layout)) for name, layout in inputs.items()
    }
    graph.graph_inputs |= buffers
    with (
        V.set_graph_handler(graph),
        # These ask the GPU about itself, for a decorator that is not used here.
        patch.object(select_algorithm.TritonTemplateKernel, "jit_lines", lambda _: "@triton.jit"),
    ):
        result = (bmm.bmm_template if operation == "bmm" else mm.mm_template).generate_and_load(
            tuple(buffers.values()),
            choice.num_stages,
            choice.num_warps,
            call_sizes=output.size,
            prefix_args=len(inputs) - 2,
            suffix_args=0,
            epilogue_fn=epilogue,
            layout=output,
            kwargs=constants,
            generate_with_caching=False,
            num_consumer_groups=0,
            num_buffers_warp_spec=0,
            **dict.fromkeys(["epilogue_fn_hash", "subgraphs", "workspace_arg"]),
        )
    names = {symbol: name for name, symbol in sizes.items()}
    found = kernels(Path(result.mod.__file__))
    kernel = found.triton_bmm if operation == "bmm" else found.triton_mm
    return kernel, {f"ks{place}": names[size] for place, size in enumerate(result.kernel_args_sizevars_keys)}


def templates(_, target):
    from torch._inductor.template_heuristics.triton import CUDAConfigHeuristic

    floats, integers = CUDAConfigHeuristic().mm_configs, CUDAConfigHeuristic().int8_mm_configs
    operations = cycle(["mm", "addmm", "bmm"])
    variants = [
        *zip(operations, cycle(["bf16", "f16"]), floats),
        *zip(operations, cycle(["tf32", "f32"]), floats[2:8:2]),
        *zip(cycle(["mm"]), cycle(["i8"]), integers[::4]),
    ]
    layouts = cycle([("row", "col"), ("row", "row"), ("col", "row"), ("row", "col"), ("col", "col")])
    weights = cycle([{}, {"n": 384, "k": 512}, {}, {"n": 200, "k": 328}])
    for (operation, dtype, choice), (a, b), fixed in zip(variants, layouts, weights, strict=False):
        out = {"i8": "i32", "tf32": "f32"}.get(dtype, dtype)
        kernel, sizes = written(operation, dtype, (a, b), out, choice, fixed)
        tile = {"BLOCK_M": choice.block_m, "BLOCK_N": choice.block_n, "BLOCK_K": choice.block_k}
        count = "batch" if operation == "bmm" else 1
        keys = {"ds": [f"{out}:per_col"], "epilogue": "add"} if operation == "addmm" else {}
        yield muster_triton.define(
            kernel,
            name="_".join(
                [operation, dtype, a, b, "x".join(map(str, tile.values())), *map(str, fixed.values())]
            ),
            target=target,
            configs=[triton.Config({}, num_warps=choice.num_warps, num_stages=choice.num_stages)],
            tile=list(tile.values()),
            grid=f"cdiv(m, {choice.block_m}) * cdiv(n, {choice.block_n}), {count}",
            args={
                "arg_A": "a",
                "arg_B": "b",
                "out_ptr0": "out",
                **sizes,
                **({"in_ptr0": "d0"} if keys else {}),
            },
            op="gemm",
            a=f"{dtype}:{a}",
            b=f"{dtype}:{b}",
            out=f"{out}:row",
            acc="i32" if dtype == "i8" else "f32",
            requires=[
                *(f"{name} == {size}" for name, size in fixed.items()),
                f"{count} * max(m * k, n * k, m * n) < 2**31",
            ],
            **keys,
        )


PACKS = {"inductor": [templates]}
