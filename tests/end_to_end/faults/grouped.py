"""Faulty and unusual kernels with groups, gates, more outputs and reductions.

Most faults follow public reports against vLLM, SGLang, DeepGEMM, Transformer Engine, hipBLASLt and Composable
Kernel. grouped.cpp and statistics.cpp hold their code.
"""

from dataclasses import dataclass
from functools import partial
from zlib import adler32

from end_to_end.faults.collection import MENDED, mended
from end_to_end.faults.quantized import LARGER, Quantized, step

BIAS = {"ds": ["f32:per_col"], "epilogue": "add"}
CONTIGUOUS = {"groups": {"layout": "contiguous"}, **BIAS}
ALIGNED = {"groups": {"layout": "contiguous", "align": 16}}
MASKED = {"groups": {"layout": "masked"}}
ROUTED = {
    "groups": {"layout": "routed", "top_k": 3},
    "ds": ["f32:per_row"],
    "epilogue": "acc * d0",
    "buffers": {"sorted": "4 * (3 * m + 15 * min(groups, 3 * m) + 1)"},
    # Its sort takes a pass over the rows for each group.
    "requires": ["m * groups <= 2 ** 22"],
}
TOO_FEW = {"buffers": {"sorted": "4 * (3 * m + 8 * groups + 24)"}}
SWIGLU = {"gate": "halves", "epilogue": "silu(alpha * acc0) * acc1"}
CLAMPED = {
    "gate": "interleaved",
    "epilogue": "min(alpha * acc0, 7) * sigmoid(1.702 * min(alpha * acc0, 7)) * (clamp(acc1, -7, 7) + 1)",
}
SCALED = {
    "quantized": {"a": {"scale": "f32:row", "block": [1, 16]}, "b": {"scale": "f32:col", "block": [16, 16]}}
}
EXPERTS = ROUTED | SCALED | {"gate": "halves", "epilogue": "silu(alpha * acc0) * acc1 * d0"}

#: As `activation` in statistics.cpp.
EPILOGUES = {
    "relu(acc + d0)": "relu",
    "clamp(round(acc / 4), -128, 127)": "quantize",
    "acc * rsqrt(acc * acc + 0.001)": "normalize",
}
RELU, QUANTIZE, NORMALIZE = ({"epilogue": text} for text in EPILOGUES)
PREACTIVATION = BIAS | RELU | {"outputs": {"extra": {"type": "f32:row", "value": "acc + d0"}}}


def statistic(reduction, layout, **keys):
    dtype = "i32" if reduction.startswith("arg") else "f32"
    return {"outputs": {"extra": {"type": f"{dtype}:{layout}", "reduction": reduction}}, **keys}


def reduce(reduction, **keys):
    out = "i32:row" if reduction.startswith("arg") else "f32:row"
    return {"op": "reduce", "b": None, "out": out, "reduction": reduction, **keys}


AMAX, ROW_MAX, ROW_SUM = statistic("amax", "scalar"), statistic("max", "per_row"), statistic("sum", "per_row")
ARGMAX = statistic("argmax", "per_row", out=None)
MAX_AND_INDEX = reduce("max", outputs={"extra": {"type": "i32:row", "reduction": "argmax"}})


def word(text):
    return f"u32 {adler32(text.encode())}"


@dataclass(frozen=True)
class Grouped(Quantized):
    def entry(self, target):
        keys = {"op": "gemm", "a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}
        keys |= {"tile": [16, 16, 16]} | self.format | self.keys
        switch = word(self.switch or self.name.removesuffix(MENDED))
        is_statistic = "outputs" in keys or "reduction" in keys or keys.get("epilogue") in EPILOGUES
        steps = self._statistics(keys, switch) if is_statistic else self._grouped(keys, switch)
        return {"name": self.name, "target": target, **keys, **steps}

    def _grouped(self, keys, switch):
        groups = keys.get("groups", {})
        layout = "aligned" if "align" in groups else groups.get("layout", "")
        table = {"": 0, "contiguous": "group_offsets", "masked": "group_sizes"}.get(layout, "group_ids")
        scales = ("scale_a", "scale_b") if "quantized" in keys else (0, 0)
        ds = ("d0" if keys.get("ds") == [f"f32:{kind}"] else 0 for kind in ("per_col", "per_row"))
        pointers = ("a", "b", *scales, *ds, "out", table, "sorted" if "buffers" in keys else 0)
        counts = ("groups", "max_group_size") if groups else ("batch", 0)
        args = [f"ptr {name}" for name in pointers] + ["i64 stride_b", "i64 ld_out"]
        args += [f"i32 {size}" for size in ("m", "n", "k", *counts, groups.get("top_k", 1))]
        args += [f"f32 {'alpha' if 'gate' in keys else 1}", switch, word(layout), word(keys.get("gate", ""))]
        steps = {"launch": [step("grouped.cpp", {}, "gemm", args)]}
        return steps | ({"prepare": [step("grouped.cpp", {}, "sort", args)]} if "buffers" in keys else {})

    def _statistics(self, keys, switch):
        extra, is_gemm = keys.get("outputs", {}).get("extra", {}), keys["op"] == "gemm"
        layout = extra.get("type", ":").split(":")[1]
        given = {"a": True, "b": is_gemm, "d0": "ds" in keys, "out": keys["out"], "extra": extra}
        args = [
            f"ptr {name if own else 0}" for name, own in (given | {"group_sizes": "groups" in keys}).items()
        ]
        strides = [(kind, name) for kind in ("ld", "stride") for name in ("out", "extra")]
        args += [f"i64 {kind}_{name}" if given[name] and is_gemm else "i64 0" for kind, name in strides]
        args += ["i32 m", "i32 n", "i32 k", "i32 groups" if "groups" in keys else "i32 batch", switch]
        words = (
            keys.get("reduction") or extra.get("reduction", ""),
            layout,
            EPILOGUES.get(keys.get("epilogue")),
        )
        args += [word(text or "") for text in words]
        defines = {"OUT": "bf16" if keys["out"] == "bf16:row" else "f32"}
        return {"launch": [step("statistics.cpp", defines, keys["op"], args)]}


def fault(name, format, verdicts="wrong", **fields):
    return Grouped(name, verdicts, format=format, **fields)


def of_reduce(switch, reduction, **fields):
    return fault(f"{switch}_in_{reduction}", reduce(reduction), switch=switch, **fields)


def correct(name, format, switch=""):
    return Grouped(name, format=format, switch=switch, work_limit=10_000)


unwritten = partial(fault, verdicts="unwritten")
stray = partial(fault, verdicts="out_of_bounds")
LARGEST = {"work_limit": 600_000}

IMPRECISE = [
    fault("sums_in_bf16", SWIGLU, numerics="numerics: {sum_dtype: bf16}"),
    fault("compared_in_bf16", reduce("argmax"), numerics="numerics: {operand_dtype: bf16}", **LARGER),
    fault("index_in_low_bits", ARGMAX, numerics="numerics: {sum_dtype: f16}"),
]

FAULTY = {
    "Contiguous groups": [
        unwritten("stops_at_empty_group", CONTIGUOUS),
        fault("one_empty_group_skipped", CONTIGUOUS, says="the group after an empty one"),
        fault("leading_empty_group_taken", CONTIGUOUS),
        unwritten("scan_of_one_warp", CONTIGUOUS),
        unwritten("whole_last_tile_masked", CONTIGUOUS),
        unwritten("tiles_for_twice_the_mean", CONTIGUOUS),
        unwritten("tiles_from_largest_group_rounded_down", CONTIGUOUS),
        unwritten("group_size_in_16_bits", CONTIGUOUS, **LARGEST),
        fault("tile_spills_into_next_group", CONTIGUOUS),
        fault("lone_group_taken_as_first", CONTIGUOUS),
        fault("bias_stale_after_one_row", CONTIGUOUS),
        fault("group_in_8_bits", CONTIGUOUS),
        fault("group_in_9_bits", CONTIGUOUS, **LARGER),
        fault("group_stride_assumed", CONTIGUOUS),
        fault("group_offset_in_32_bits", CONTIGUOUS, "wrong crashed", says="`groups * stride_b < 2 ** 31`"),
        stray("next_group_prefetched", CONTIGUOUS, says="reads past the end of group_offsets"),
        unwritten("id_from_last_row", ALIGNED),
        unwritten("padding_ends_the_work", ALIGNED),
        stray("padding_tile_takes_id", ALIGNED, says="reads before the start of b"),
        fault("scales_of_first_group_in_tail", ALIGNED | SCALED),
    ],
    "Masked groups": [
        fault("traps_without_rows", MASKED, "crashed", **LARGER),
        fault("whole_tiles_of_rows", MASKED, "out_of_bounds"),
        unwritten("full_group_taken_as_empty", MASKED),
        unwritten("size_of_previous_group", MASKED),
        fault("groups_apart_by_largest", MASKED, "wrong unwritten", **LARGER),
        fault("masked_rows_counted", MASKED | AMAX),
    ],
    "Routed groups": [
        unwritten("capacity_of_twice_the_mean", ROUTED),
        unwritten("padding_from_count_of_tokens", ROUTED),
        unwritten("row_in_16_bits", ROUTED, **LARGEST),
        fault("token_by_reciprocal", ROUTED, "wrong out_of_bounds", **LARGEST),
        fault("weight_of_first_slot", ROUTED),
        fault("token_scale_by_slot", EXPERTS),
        fault("sorted_padding_unwritten", ROUTED, "crashed out_of_bounds"),
        stray("padding_row_gathered", ROUTED, says="reads past the end of a"),
        stray("padding_row_stored", ROUTED, says="out"),
        fault("sorted_rows_too_few", ROUTED | TOO_FEW, "out_of_bounds crashed", says="of sorted"),
    ],
    "Gates": [
        fault("second_half_after_whole_pairs", SWIGLU),
        fault("second_sum_drops_tail", SWIGLU),
        fault("second_half_starts_a_block", EXPERTS),
        stray("second_half_read_in_tiles", SWIGLU, says="reads past the end of b"),
        fault("alpha_on_both_sums", SWIGLU),
        fault("silu_overflows", SWIGLU),
        fault("pairs_swapped_in_odd_tail", CLAMPED),
        fault("lower_clamp_missing", CLAMPED),
        fault("gate_clamped_below", CLAMPED),
        fault("silu_clamped_below", SWIGLU, switch="gate_clamped_below"),
        fault("sigmoid_cut_off", SWIGLU, numerics="numerics: {function_error: 7e-05}"),
        IMPRECISE[0],
    ],
    "More outputs": [
        unwritten("second_output_skips_partial_tile", PREACTIVATION, says="extra["),
        fault("second_output_takes_ld_out", PREACTIVATION, "out_of_bounds crashed"),
        fault("second_output_activated", PREACTIVATION, says="extra["),
        fault("padded_rows_counted", BIAS | AMAX),
        fault("abs_lost_in_partial_tile", AMAX),
        fault("last_value_skipped", AMAX),
        fault("first_value_skipped", AMAX),
        fault("partial_tile_skipped", AMAX, **LARGER),
        fault("statistic_of_first_batches", AMAX),
        fault("atomic_max", AMAX, "wrong unwritten", says="zeroed: [extra]"),
        fault("atomic_sum", ROW_SUM, says="zeroed: [extra]"),
        fault("zeroed_max", ROW_MAX | {"zeroed": ["extra"]}, switch="atomic_max"),
        fault("zeros_of_padding_compared", ROW_MAX),
        fault("compared_as_integers", ROW_MAX),
        fault("max_starts_at_minus_100", ROW_MAX, **LARGER),
        fault("one_lane_skipped", statistic("min", "per_col")),
        fault("second_stage_of_64_tiles", ROW_MAX, **LARGER),
        fault("mean_of_padded_count", statistic("mean", "per_row"), **LARGER),
        fault("lone_value_is_its_norm", statistic("norm2", "per_row")),
        stray("statistic_stored_in_pairs", ROW_SUM, says="extra"),
        fault("index_in_8_bits", ARGMAX, **LARGER),
        fault("index_through_f16", ARGMAX, **LARGER),
        fault("index_in_16_bits", ARGMAX, **LARGEST),
    ],
    "Reductions": [
        of_reduce("max_starts_at_zero", "max"),
        of_reduce("extreme_starts_at_f16_limit", "min"),
        of_reduce("compared_as_integers", "min"),
        of_reduce("amax_keeps_sign", "amax"),
        of_reduce("partial_tile_skipped", "amax", **LARGER),
        of_reduce("second_stage_of_64_tiles", "max", **LARGER),
        of_reduce("mean_of_padded_count", "mean", **LARGER),
        of_reduce("last_value_skipped", "norm2"),
        of_reduce("norm_with_epsilon", "norm2"),
        of_reduce("index_in_16_bits", "argmin", **LARGEST),
        *IMPRECISE[1:],
        fault("index_stale_in_partial_tile", MAX_AND_INDEX, says="extra["),
    ],
    "Infinities": [
        of_reduce("extreme_starts_at_largest", "max", says="as masked ones are"),
        of_reduce("extreme_starts_at_largest", "min"),
        of_reduce("index_starts_at_minus_one", "argmax"),
        of_reduce("padding_wins_ties", "argmin"),
        of_reduce("masked_value_becomes_zero", "argmax"),
        of_reduce("masked_value_becomes_zero", "mean"),
        of_reduce("selected_by_multiplying", "max"),
        of_reduce("stops_at_masked_tile", "max"),
        of_reduce("infinity_clamped", "amax"),
        fault("extreme_starts_at_largest", ROW_MAX),
        fault("index_starts_at_minus_one", ARGMAX),
        fault("selected_by_multiplying", BIAS | ROW_MAX),
        fault("masked_value_becomes_zero", BIAS | ROW_SUM),
        fault("infinity_clamped", AMAX),
    ],
    "Rounding and roots": [
        fault("rounded_by_adding_half", QUANTIZE),
        fault("clamp_symmetric", QUANTIZE),
        fault("epsilon_outside_root", NORMALIZE),
    ],
}

CORRECT = [
    correct("tiles_from_largest_group", CONTIGUOUS),
    correct("padding_tile_takes_first_group", ALIGNED | SCALED),
    correct("mask_ignored", MASKED),
    correct("whole_tiles_within_m", MASKED),
    correct("masked_amax", MASKED | AMAX),
    correct("empty_group_left_out", MASKED | statistic("sum", "per_col")),
    correct("routed", ROUTED),
    correct("experts", EXPERTS),
    correct("product_before_sigmoid", SWIGLU),
    correct("clamped_swiglu", CLAMPED),
    correct("preactivation", PREACTIVATION),
    correct("zeroed_amax", BIAS | AMAX | {"zeroed": ["extra"]}, "atomic_max"),
    correct("amax_before_rounding", AMAX | {"out": "bf16:row"}),
    correct("amax_after_rounding", AMAX | {"out": "bf16:row"}, "statistic_of_rounded_result"),
    correct("sum_after_rounding", ROW_SUM | {"out": "bf16:row"}, "statistic_of_rounded_result"),
    correct("last_of_equal_columns", ARGMAX, "from_the_end"),
    *(correct(name, statistic("mean", "per_col")) for name in ("running_mean", "each_value_divided")),
    correct("row_norms", statistic("norm2", "per_row")),
    *(
        correct(f"{name}_of_partitions", reduce("mean"), name)
        for name in ("running_mean", "each_value_divided")
    ),
    correct("mean_by_reciprocal", reduce("mean")),
    *(correct(name, reduce("norm2")) for name in ("norm_by_hypot", "norm_by_squares", "scaled_norm")),
    correct("compensated_sum", reduce("mean")),
    correct("compensated_row_sums", BIAS | ROW_SUM, "compensated_sum"),
    correct("maximum_of_split_products", ROW_MAX, "split_products"),
    correct("maximum_of_masked_logits", BIAS | ROW_MAX, "from_the_end"),
    correct("finite_maximum", reduce("max", numerics={"finite_only": True}), "extreme_starts_at_largest"),
    correct("last_of_equal_partitions", MAX_AND_INDEX, "from_the_end"),
    correct("first_of_equal_partitions", reduce("argmin")),
    *(correct(name, QUANTIZE) for name in ("ties_to_even", "ties_rounded_away")),
    correct("reciprocal_root", NORMALIZE),
    *map(mended, IMPRECISE),
]
