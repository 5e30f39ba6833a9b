"""Faulty and unusual kernels on quantised, packed, prepared, sparse and broadcast operands.

Most faults follow public reports against vLLM, SGLang, CUTLASS, Composable Kernel, AITER, FBGEMM and ggml.
quantized.cpp and prepared.cpp hold their code. The specimens of one format share a build.
"""

from dataclasses import dataclass, field
from pathlib import Path
from zlib import adler32

from end_to_end.faults.collection import MENDED, Specimen, mended

HERE = Path(__file__).parent
PARTS = ("scale", "zero", "offset")

TILED_A, TILED_B = "(m1 m2:16) (k1 k2:16) -> m1 k1 m2 k2", "(k1 k2:16) (n1 n2:16) -> n1 k1 n2 k2"
SWIZZLED_A, SWIZZLED_B = (
    "(r1 r2:4 r3:32) (c1 c2:4) -> r1 c1 r3 r2 c2",
    "(c1 c2:4) (r1 r2:4 r3:32) -> r1 c1 r3 r2 c2",
)
INTERLEAVED = "(k1 k2:4 k3:2) n -> k1 n k3 k2"
#: As `Order` in quantized.cpp.
ORDERS = {None: 0, TILED_A: 1, TILED_B: 1, SWIZZLED_A: 2, SWIZZLED_B: 2, INTERLEAVED: 3}


def operands(a, b, of_a=None, of_b=None, **keys):
    return {"a": f"{a}:row", "b": f"{b}:col", "quantized": {"a": of_a or {}, "b": of_b or {}}, **keys}


def microscaled(scale, size):
    return operands(
        "e2m1",
        "e2m1",
        {"scale": f"{scale}:row", "block": [1, size]},
        {"scale": f"{scale}:col", "block": [size, 1]},
        packing={"scale_a": SWIZZLED_A, "scale_b": SWIZZLED_B},
        requires=[f"k % {size} == 0"],
    )


def by_channel(dtype, of_a=None, of_b=None, **keys):
    return operands(
        dtype,
        dtype,
        {"scale": "f32:row", "zero": "i32:row", "block": [1, "k"]} | (of_a or {}),
        {"scale": "f32:row", "zero": "i32:row", "block": ["k", 1]} | (of_b or {}),
        **keys,
    )


FP8 = operands(
    "e4m3", "e4m3", {"scale": "f32:col", "block": [1, 128]}, {"scale": "f32:col", "block": [128, 128]}
)
AWQ = operands("f16", "u4", None, {"scale": "f16:row", "zero": "u4:row", "block": [32, 1]}, out="f16:row")
GPTQ = AWQ | {"packing": {"b": INTERLEAVED}}
HQQ = operands("f16", "u4", None, {"scale": "f16:row", "zero": "f16:row", "block": [64, 1]})
INT4 = operands("bf16", "u4", None, {"scale": "bf16:row", "zero": 8, "offset": "bf16:row", "block": [32, 1]})
Q4_1 = operands(
    "i8",
    "u4",
    {"scale": "f16:row", "offset": "f16:row", "block": [1, 32]},
    {"scale": "f16:col", "offset": "f16:col", "block": [32, 1]},
)
W8A16 = operands("f16", "i8", None, {"scale": "f16:row", "block": ["k", 1]})
MXFP4, NVFP4 = microscaled("e8m0", 32), microscaled("e4m3", 16)
I8, U8 = by_channel("i8"), by_channel("u8")
U4 = operands("u4", "u4")
F32 = operands("f32", "f32")
SHUFFLED = operands("f16", "f16", packing={"b": TILED_B})
BOTH_SHUFFLED = {"packing": {"a": TILED_A, "b": TILED_B}}
ZERO_PADDED = BOTH_SHUFFLED | {"zero_padded": ["a", "b"]}
HOPPER, BF16_SUMS = {"numerics": {"acc_bits": 13}}, {"numerics": {"partial": "bf16"}}
WHOLE = {"requires": ["k % 128 == 0"]}
SHARED = FP8 | {"broadcast": ["b", "scale_b"]}

Q8_0 = operands(
    "i8",
    "i8",
    {"scale": "f16:row", "block": [1, 32]},
    {"scale": "f16:col", "block": [32, 1]},
    buffers={"values": "34 * batch * n * cdiv(k, 32)"},
    prepare="pack",
    launch="blocks",
)
SPARSE = operands(
    "f16",
    "f16",
    sparse={"a": "2:4"},
    requires=["k % 4 == 0"],
    buffers={"values": "batch * m * k", "metadata": "batch * m * k // 4"},
    prepare="compress",
    launch="sparse",
)
CF64 = operands("cf64", "cf64", out="cf64:row", acc="cf64", launch="complex")


@dataclass(frozen=True)
class Quantized(Specimen):
    #: Its format, as a pack's keys. `prepare` and `launch` name kernels in prepared.cpp.
    format: dict = field(default_factory=dict)
    #: When it scales, and in which dtype.
    method: str = "after"
    #: The switch that it turns on, if that is not its name.
    switch: str = ""
    work_limit: int | None = 5_000

    def entry(self, target):
        keys = {"out": "f32:row", "acc": "f32", "tile": [16, 16, 16]} | self.format | self.keys
        switch = f"u32 {adler32((self.switch or self.name.removesuffix(MENDED)).encode())}"
        steps = self._prepared(keys, switch) if "launch" in keys else self._direct(keys, switch)
        return {"name": self.name, "op": "gemm", "target": target, **keys, **steps}

    def _prepared(self, keys, switch):
        present = {"a", "b", "out", *keys.get("buffers", ())}
        present |= {f"scale_{name}" for name, own in keys["quantized"].items() if own}
        pointers = ("a", "b", "scale_a", "scale_b", "values", "metadata", "out")
        args = [f"ptr {name if name in present else 0}" for name in pointers]
        args += ["i32 m", "i32 n", "i32 k", "i32 batch", switch]
        stages = [stage for stage in ("prepare", "launch") if stage in keys]
        return {stage: [step("prepared.cpp", {}, keys[stage], args)] for stage in stages}

    def _direct(self, keys, switch):
        args, defines, depth = [], {"OUT": keys["out"].split(":")[0]}, "k"
        for factor, lines in (("a", "row"), ("b", "col")):
            own = keys["quantized"][factor]
            matrices = {factor: keys[factor]} | {f"{part}_{factor}": own.get(part) for part in PARTS}
            for name, operand in matrices.items():
                dtype, _, layout = (operand if isinstance(operand, str) else "none").partition(":")
                order = ORDERS[keys.get("packing", {}).get(name)]
                ld = 0 if order else f"ld_{name}"
                fields = (order, *((ld, 1) if layout == lines else (1, ld)), f"stride_{name}")
                args += [f"ptr {name}", *(f"i64 {x}" for x in fields)] if layout else ["ptr 0", "pad 32"]
                defines[name.upper()] = dtype
            width, depth = own.get("block", [1, depth])[:: 1 if factor == "a" or not own else -1]
            args += [f"i64 {width}", f"i64 {own['zero'] if isinstance(own.get('zero'), int) else 0}"]
        splits = self.split != "none"
        args += ["ptr out", "i64 ld_out", "i64 stride_out", "i32 m", "i32 n", "i32 k", "i32 batch"]
        args += [f"i32 {'split_k' if splits else 1}", f"i32 {depth}", "f32 alpha", switch]
        args += [f"u32 {adler32(self.method.encode())}"]
        launch = [step("quantized.cpp", defines, "gemm", args)]
        return {"epilogue": "alpha * acc", "split": self.split, "launch": launch}


def step(source, defines, symbol, args):
    module = {"source": str(HERE / source), "defines": defines}
    return {"module": module, "symbol": symbol, "grid": "sm_count", "block": 32, "args": args}


#: For a fault that the smallest cases cannot show.
LARGER = {"work_limit": 40_000}
#: For one that only a single product shows, in a sum of 128.
SINGLE = {"work_limit": 300_000}


def fault(name, format, verdicts="wrong", **fields):
    return Quantized(name, verdicts, format=format, **fields)


def correct(name, format, method="after", **fields):
    """With a k of 32 or more, the range probes need a higher limit."""
    limit = 14_000 if format["a"].startswith("e2m1") else 10_000
    return Quantized(name, format=format, method=method, work_limit=limit, **fields)


def imprecise(name, format, numerics, **fields):
    return fault(name, format, numerics=f"numerics: {{{numerics}}}", **fields)


def rounding_to(dtype):
    return {"numerics": {"operand_dtype": dtype}}


IMPRECISE = [
    imprecise("weights_in_f16", AWQ | {"out": "f32:row"}, "operand_dtype: f16", method="f16"),
    imprecise("weights_by_fma_in_f16", HQQ, "operand_dtype: f16", method="fma_in_f16"),
    imprecise("weights_in_bf16", INT4, "operand_dtype: bf16", method="steps_in_bf16"),
    imprecise("scales_in_bf16", FP8, "operand_dtype: bf16"),
    imprecise("scale_product_in_f16", Q4_1 | {"quantized": Q8_0["quantized"]}, "operand_dtype: f16"),
    imprecise(
        "weights_in_bf16_for_f16",
        AWQ | WHOLE | rounding_to("f16"),
        "operand_dtype: bf16",
        method="bf16",
        **SINGLE,
    ),
    imprecise(
        "scales_in_bf16_under_a_bf16_output",
        FP8 | WHOLE | HOPPER | {"out": "bf16:row"},
        "acc_bits: 13, operand_dtype: bf16",
        switch="scales_in_bf16",
        **SINGLE,
    ),
    imprecise("unscaled_sum_in_f16", W8A16, "sum_dtype: f16", switch="block_sum_in_f16"),
    imprecise("block_sum_in_f16", AWQ | {"out": "f32:row"}, "operand_dtype: f16, sum_dtype: f16"),
    imprecise("bf16_for_f32", F32, "operand_dtype: bf16", method="bf16"),
    imprecise("bf16_for_tf32", F32 | rounding_to("tf32"), "operand_dtype: bf16", method="bf16"),
]

FAULTY = {
    "Scales": [
        fault("last_scale_stale", FP8, says="the last, partial block of k", **LARGER),
        fault("slice_restarts_scales", FP8, split="workspace", **LARGER),
        fault("block_width_from_count", FP8),
        fault("tile_straddles_blocks", FP8),
        fault("scale_row_from_raw_tile", FP8),
        fault("staged_scales_wrap", FP8, **LARGER),
        fault("scale_stride_assumed", FP8),
        fault("scale_batch_ignored", FP8),
        fault("next_scale_prefetched", FP8, "out_of_bounds", says="reads past the end of scale_"),
        fault("alpha_folded_into_scales", FP8, "input_modified", says="scale_b"),
        fault("staged_scales_wrap_at_13_bits", FP8 | HOPPER, switch="staged_scales_wrap", **LARGER),
        fault("staged_scales_wrap_in_bf16", MXFP4 | BF16_SUMS, switch="staged_scales_wrap", **LARGER),
        fault("scale_fraction_dropped", FP8),
        fault("scale_floored_at_epsilon", FP8),
        fault("scale_sign_lost", AWQ),
        fault("subnormal_fp8_scale_flushed", NVFP4),
        fault("top_fp8_scale_overflows", NVFP4, **LARGER),
    ],
    "Zero points": [
        fault("zero_minus_one_wraps", AWQ),
        fault("zero_plus_one_wraps", AWQ),
        fault("one_zero_for_each_k_tile", AWQ),
        fault("last_odd_zero_from_neighbour", AWQ),
        fault("magic_number_scaled", AWQ | rounding_to("f16"), method="f16"),
        fault("fractional_zero_rounded", HQQ),
        fault("difference_wraps_in_i8", I8),
        fault("zero_negated_in_i8", I8),
        fault("zero_narrowed_to_i8", U8),
        fault("zeros_times_padded_k", U8, method="integers"),
        fault("zeros_times_k_in_each_slice", U8, method="integers", split="workspace"),
        fault("row_sum_in_16_bits", U8, method="integers"),
    ],
    "Offsets": [
        fault("offsets_times_whole_block", Q4_1, method="folded"),
        fault("offset_taken_as_negative", Q4_1, method="folded"),
        fault("offset_lost_with_zero_scale", Q4_1, method="folded"),
        fault("offset_lost_in_partial_block", INT4, method="before"),
    ],
    "Packing": [
        fault("tiles_counted_down", SHUFFLED),
        fault("batch_skips_no_padding", SHUFFLED),
        fault("padding_times_zero", SHUFFLED, says="zero_padded"),
        fault("padding_cleared_in_place", SHUFFLED, "input_modified out_of_bounds", says="padding"),
        fault("integer_padding_summed", U4 | BOTH_SHUFFLED, switch="whole_tiles", says="zero_padded"),
        fault("interleave_inverted", GPTQ),
        fault("nibbles_swapped_in_tail", AWQ | {"requires": ["k % 2 == 0"]}),
        fault("swizzle_of_64_rows", MXFP4),
        fault("atoms_in_column_order", MXFP4, work_limit=300_000),
        fault("atoms_not_padded", MXFP4, **LARGER),
        fault("scale_padding_times_zero", MXFP4, says="zero_padded"),
        fault(
            "tile_past_swizzled_scales", MXFP4, "out_of_bounds", says="reads past the end of scale_", **LARGER
        ),
    ],
    "Zero padding": [
        fault("plain_a_read_to_padded_k", SHUFFLED | {"zero_padded": ["b"]}, "out_of_bounds wrong"),
        fault("padded_columns_stored", SHUFFLED | ZERO_PADDED, "out_of_bounds"),
        fault("padding_assumed_wider", SHUFFLED | ZERO_PADDED, "out_of_bounds wrong"),
        fault("zero_points_in_padding", U8 | ZERO_PADDED),
        fault("one_side_zero_padded", SHUFFLED | ZERO_PADDED | {"zero_padded": ["b"]}, switch="whole_tiles"),
    ],
    "Prepared buffers": [
        fault("odd_block_dropped", Q8_0),
        fault("sign_moved_to_minimum", Q8_0),
        fault("pairs_saturate", Q8_0),
        fault("pair_of_columns_read", Q8_0, "out_of_bounds", says="reads past the end of values"),
        fault("blocks_assumed_aligned", Q8_0, "wrong out_of_bounds"),
        fault("blocks_used_as_scratch", Q8_0, "input_modified", says="values"),
        fault("packer_ignores_batch", Q8_0),
        fault("packer_leaves_tail", Q8_0),
        fault("packer_reads_whole_blocks", Q8_0, "out_of_bounds", says="reads past the end of b"),
        fault("packer_pads_to_pairs", Q8_0, "out_of_bounds", says="values"),
        fault("packer_flips_signs_in_place", Q8_0, "input_modified", says="modifies its input b"),
    ],
    "Sparsity": [
        fault("negative_zero_kept", SPARSE),
        fault("lone_last_value_doubled", SPARSE),
        fault("empty_group_skipped", SPARSE),
        fault("outer_pair_misplaced", SPARSE),
        fault("small_values_pruned", SPARSE, **LARGER),
        fault("nan_pruned", SPARSE),
        fault("metadata_stale_in_tail", SPARSE),
        fault("metadata_read_in_whole_tiles", SPARSE, "out_of_bounds", says="past the end of metadata"),
    ],
    "Broadcast": [
        fault("shared_scales_stepped", SHARED, "out_of_bounds wrong"),
        fault("batch_folded_into_rows", SHARED),
        fault("folded_batch_scales_first_rows", SHARED),
        fault("scales_shared_with_weights", FP8 | {"broadcast": ["b"]}),
    ],
    "Rounded operands": [
        *IMPRECISE,
        fault("f16_for_declared_bf16", F32 | rounding_to("bf16"), method="f16"),
    ],
    "Narrow and complex dtypes": [
        fault("u4_sign_extended", U4),
        fault("fp4_half_flushed", MXFP4, **LARGER),
        fault("fp4_top_as_five", MXFP4),
        fault("fp4_negative_zero_as_eight", MXFP4),
        fault("exponent_in_five_bits", MXFP4, **LARGER),
        fault("exponent_as_signed_byte", MXFP4),
        fault("least_exponent_wraps", MXFP4),
        fault("zero_byte_taken_as_one", MXFP4),
        fault("conjugated_in_tail", CF64),
        imprecise("imaginary_part_in_f32", CF64, "sum_dtype: f32"),
    ],
}

CORRECT = [
    *(correct(f"fp8_{method}", FP8, method) for method in ("before", "each_product", "alpha_first", "ratio")),
    correct("fp8_in_slices", FP8, split="workspace"),
    *(correct(f"awq_{method}", AWQ, method) for method in ("after", "fma", "folded")),
    correct("gptq_in_f16", GPTQ | rounding_to("f16"), "fma_in_f16"),
    correct("hqq_folded", HQQ, "folded"),
    *(correct(f"int4_{method}", INT4, method) for method in ("before", "folded")),
    *(correct(f"q4_1_{method}", Q4_1, method) for method in ("fma", "folded", "integers")),
    *(correct(f"u8_{method}", U8, method) for method in ("before", "folded", "integers")),
    correct("i8_in_slices", I8, "integers", split="workspace"),
    *(correct(f"mxfp4_{method}", MXFP4, method) for method in ("before", "alpha_first", "ratio")),
    correct("exponent_shifted_into_place", MXFP4),
    correct("unsigned_fp8_scales", NVFP4),
    correct("nvfp4_in_bf16", NVFP4, "bf16"),
    correct("shuffled", SHUFFLED),
    correct("integer_padding_times_zero", U4 | {"packing": {"b": TILED_B}}, switch="padding_times_zero"),
    correct("whole_tiles", SHUFFLED | ZERO_PADDED),
    correct("zero_padded_scales", MXFP4 | {"zero_padded": ["scale_a"]}, switch="scale_padding_times_zero"),
    correct("shared_weights", SHARED),
    correct("shared_weights_with_own_scales", FP8 | {"broadcast": ["b"]}),
    correct("inputs_chopped_to_bf16", F32 | rounding_to("bf16"), "chopped_bf16"),
    correct("pairs_of_bytes", Q8_0),
    correct("tail_masked", Q8_0),
    correct("compressed", SPARSE),
    correct("zeros_skipped", SPARSE),
    correct("four_products", CF64),
    correct("three_products", CF64),
    *map(mended, IMPRECISE),
]
