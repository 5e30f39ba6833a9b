"""The functions of pallas.yaml. JAX compiles each once for every shape."""

from functools import cache, partial

import jax
from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu, ragged_dot_mgpu


@cache
def _matmul(rows, columns, along, cluster):
    axes = hopper_matmul_mgpu.MatmulDimension
    config = hopper_matmul_mgpu.TuningConfig(
        tile_m=rows,
        tile_n=columns,
        tile_k=64,
        max_concurrent_steps=4,
        grid_tile_width=4,
        wg_dimension=axes(along),
        cluster_dimension=axes(1 - along) if cluster else None,
    )
    return jax.jit(partial(hopper_matmul_mgpu.matmul, config=config))


def matmul(a, b, rows, columns, along, cluster):
    return _matmul(rows, columns, along, cluster)(a, b, None)


def matmul_add(a, b, d0, rows, columns, along, cluster):
    return _matmul(rows, columns, along, cluster)(a, b, d0)


@partial(jax.jit, static_argnames=["rows", "columns", "transposed"])
def _ragged_dot(a, b, group_sizes, rows, columns, transposed):
    return ragged_dot_mgpu.ragged_dot(
        a,
        b.mT if transposed else b,
        group_sizes=group_sizes,
        block_m=rows,
        block_n=columns,
        block_k=64,
        max_concurrent_steps=4,
        grid_block_n=2,
        transpose_rhs=bool(transposed),
    )


def ragged_dot(a, b, group_sizes, rows, columns, transposed):
    return _ragged_dot(a, b, group_sizes, rows, columns, transposed)
