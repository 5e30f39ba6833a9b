"""gemlite's kernels for integer weights. They compile n and k in, so each instance has one pair."""

import json
from ast import literal_eval
from itertools import cycle

from describing import TYPES, define
from sources import kernels, spread

#: For each of gemlite's kinds of product, its file and its kernel.
KINDS = {
    "GEMM": ("gemm_kernels.py", "gemm_INT_kernel"),
    "GEMM_SPLITK": ("gemm_splitK_kernels.py", "gemm_splitK_INT_kernel"),
    "GEMV_REVSPLITK": ("gemv_revsplitK_kernels.py", "gemv_INT_revsplitK_kernel"),
}
#: gemlite's `type_id`s for 16-bit activations with 4-bit weights, and for int8 with int8.
A16W4, A8W8 = 104, 408


def shipped(root, kind, type_id, group=None):
    """The H100's table, whose keys are (m, n, k, group size, elements in a word, type_id)."""
    table = json.loads((root / "gemlite/configs/h100.json").read_text())[kind]
    return [
        {key: value for key, value in config.items() if not key.startswith(("num_c", "num_b", "reg_"))}
        for signature, config in table.items()
        if literal_eval(signature)[5] == type_id and group in (None, literal_eval(signature)[3])
    ]


def product(root, target, name, kind, config, n, k, dtype, group):
    """With a `group`, 4-bit weights as `pack` stores them. Without, int8 with a scale for each channel."""
    folder, (file, symbol) = root / "gemlite/triton_kernels", KINDS[kind]
    kernel = getattr(kernels(folder / "utils.py", folder / file, BLOCK_QUANT_SIZE=128), symbol)
    args = {
        "c_ptr": "out",
        "N": n,
        "K": k,
        "output_dtype": TYPES[dtype],
        "zero_is_scalar": False,
        "stride_am": k,
        "stride_ak": 1,
        "stride_cm": n,
        "stride_cn": 1,
        "data_contiguous": True,
        "stride_meta_g": n,
        "stride_meta_n": 1,
        "stride_meta_a_m": 1,
        "stride_meta_a_g": 1,
    }
    if group:
        args |= {
            "b_ptr": "*i32 b",
            "scales_ptr": "scale_b",
            "zeros_ptr": "offset_b",
            "scales_a_ptr": None,
            "W_nbits": 4,
            "group_size": group,
            "unpack_mask": 15,
            "elements_per_sample": 8,
            "type_id": A16W4,
            "stride_bk": n,
            "stride_bn": 1,
            "channel_scale_mode": 0,
            "W_group_mode": 4,
            "input_dtype": TYPES[dtype],
            "meta_dtype": TYPES[dtype],
            "acc_dtype": TYPES["f32"],
        }
        keys = {
            "a": f"{dtype}:row",
            "b": "u4:row",
            "packing": {"b": "(k1 k2:8) n -> k1 n k2"},
            "quantized": {"b": {"scale": f"{dtype}:row", "offset": f"{dtype}:row", "block": [group, 1]}},
            "numerics": {"operand_dtype": dtype},
        }
    else:
        args |= {
            "scales_ptr": "d1",
            "zeros_ptr": "*i32 0",
            "scales_a_ptr": "d0",
            "W_nbits": 8,
            "group_size": k,
            "unpack_mask": 255,
            "elements_per_sample": 1,
            "type_id": A8W8,
            "stride_bk": 1,
            "stride_bn": k,
            "channel_scale_mode": 3,
            "W_group_mode": 0,
            "input_dtype": TYPES["i8"],
            "meta_dtype": TYPES["f32"],
            "acc_dtype": TYPES["i32"],
        }
        keys = {"a": "i8:row", "b": "i8:col", "acc": "i32", "ds": ["f32:per_row", "f32:per_col"]}
        keys |= {"epilogue": "acc * d0 * d1", "numerics": {}}
    if kind == "GEMV_REVSPLITK":
        step = 2 * config["BLOCK_SIZE_K"]
        slices, requires = -(-k // step), ["m <= 4"]
        args["use_prehook"] = False
    else:
        slices, requires = config.get("SPLIT_K", 1), ["(m + 256) * max(n, k) < 2**31"]
        step = slices * config["BLOCK_SIZE_K"]
        args |= {"M_CLOSEST": "m", "load_scales_as_block": False, "NUM_STAGES": config["num_stages"]}
        args |= {"a_sizeof": 2 if group else 1, "b_sizeof": 4 if group else 1}
    if slices > 1 or kind == "GEMV_REVSPLITK":  # Each slice is rounded, and added to the output atomically.
        keys["numerics"]["partial"] = dtype
        keys |= {"zeroed": ["out"], "deterministic": False}
    weights = f"u4_g{group}" if group else "i8"
    return define(
        kernel,
        f"{name}_{dtype}_{weights}_n{n}_k{k}_split{slices}",
        config,
        target=target,
        tile="BLOCK_SIZE_",
        grid=f"cdiv(m, BLOCK_SIZE_M) * cdiv(n, BLOCK_SIZE_N), {slices}",
        args=args | {"EVEN_N": n % config["BLOCK_SIZE_N"] == 0, "EVEN_K": k % step == 0},
        out=f"{dtype}:row",
        requires=["n == N", "k == K", *requires],
        **keys,
    )


def four_bits(root, target):
    """Whole tiles along n, and whole rounds of slices along k. `faults` has the other sizes."""
    dtypes = cycle(["f16", "bf16"])
    for kind, count in [("GEMM", 5), ("GEMM_SPLITK", 5), ("GEMV_REVSPLITK", 3)]:
        for group in (64, 128):
            for config in spread(shipped(root, kind, A16W4, group), count):
                n = 2 * config["BLOCK_SIZE_N"]
                k = 2 * max(config.get("SPLIT_K", 1) * config["BLOCK_SIZE_K"], 256)
                # Long sums through bf16 take thousands of cases to check exactly.
                dtype = next(dtypes) if k <= 512 else "f16"
                yield product(root, target, kind.lower(), kind, config, n, k, dtype, group)


def eight_bits(root, target):
    sizes = cycle([(512, 1024, "f16"), (200, 1056, "bf16")])
    for kind, count in [("GEMM", 6), ("GEMM_SPLITK", 4)]:
        configs = [config for config in shipped(root, kind, A8W8) if config.get("SPLIT_K", 1) == 1]
        for config, (n, k, dtype) in zip(spread(configs, count), sizes, strict=False):
            yield product(root, target, kind.lower(), kind, config, n, k, dtype, None)


def faults(root, target):
    """One of the autotuner's default choices, on sizes that gemlite accepts."""
    config = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "SPLIT_K": 4, "GROUP_SIZE_M": 8}
    config |= {"A_load_order": 0, "num_warps": 4, "num_stages": 5}
    yield product(root, target, "partial_n_tile", "GEMM_SPLITK", config, 96, 512, "f16", 128)
    yield product(root, target, "partial_round", "GEMM_SPLITK", config, 128, 896, "f16", 128)


PACKS = {"gemlite": [four_bits, eight_bits], "gemlite_faults": [faults]}
