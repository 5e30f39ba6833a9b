"""Faulty kernels of every class, beside correct but unusual ones. specimen.cpp holds their code."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from muster_sweep.reporting.text import explanation

SOURCE = Path(__file__).with_name("specimen.cpp")
EPILOGUES = {
    "blas": "linear_combination",
    "scale": "acc * d0",
    **{name: f"{name}(alpha * acc + d0)" for name in ("relu", "silu", "gelu", "gelu_tanh")},
}


@dataclass(frozen=True)
class Specimen:
    name: str
    #: The verdicts that are right for it. A fault with two symptoms may show either first.
    verdicts: str = "passed"
    inputs: str = "f32"
    out: str = "f32"
    split: str = "none"
    epilogue: str = "blas"
    level: str = "default"
    #: Words that its finding must hold.
    says: str = ""
    #: The whole declaration that it must be given, if it is only imprecise. A fault must be given none.
    numerics: str = ""
    #: The only target on which it is faulty.
    only: str = ""
    #: Large cases are slow on the host, so the tests leave out those that it does not need.
    work_limit: int | None = 600_000
    keys: dict = field(default_factory=dict)

    def accepts(self, verdict):
        return verdict in self.verdicts.split()

    def entry(self, target):
        return entry(self, target)


S = Specimen
MENDED = "_as_declared"


def imprecise(name, numerics, inputs="f32", out="f32", **fields):
    fields.setdefault("work_limit", 20_000)
    return S(name, "wrong", inputs, out, numerics=f"numerics: {{{numerics}}}", **fields)


def mended(specimen):
    """An imprecise specimen, with its declaration pasted in."""
    keys = specimen.keys | yaml.safe_load(specimen.numerics)
    return replace(specimen, name=specimen.name + MENDED, verdicts="passed", numerics="", keys=keys)


IMPRECISE = [
    imprecise("sum_rounded_first", "sum_dtype: f16", "f16", "f16"),
    imprecise("f16_accumulator", "partial: f16", "f16", "f16", work_limit=750_000),
    imprecise("f16_between_k_tiles", "partial: f16", "f16", "f16", work_limit=750_000),
    imprecise("bf16_workspace", "partial: bf16", "bf16", split="workspace"),
    imprecise("undeclared_13_bit_sums", "acc_bits: 13", "e4m3", work_limit=750_000),
    imprecise("epilogue_in_f16", "epilogue_dtype: f16", "f16", "f16"),
    imprecise("alpha_in_f16", "epilogue_dtype: f16"),
    imprecise("tf32_for_f32", "operand_dtype: tf32"),
    imprecise("f16_for_f32", "operand_dtype: f16"),
    imprecise("weights_scaled_in_f16", "operand_dtype: f16", "f16", epilogue="scale"),
    imprecise("coarse_tanh", "function_error: 0.0002", epilogue="gelu_tanh"),
    imprecise("output_truncated", "rounding: toward_zero", "bf16", "bf16"),
    imprecise("undeclared_saturation", "overflow: saturate", "i8", "i8", keys={"acc": "i32"}),
    imprecise("undeclared_flush", "flush: true", "f16", level="deep", work_limit=3000),
    imprecise("tf32_and_coarse_tanh", "function_error: 0.0002, operand_dtype: tf32", epilogue="gelu_tanh"),
    imprecise(
        "sum_rounded_and_output_truncated",
        "rounding: toward_zero, flush: true, sum_dtype: bf16",
        "bf16",
        "bf16",
        keys={"numerics": {"flush": True}},
    ),
    # These compute as PyTorch's operations of the same names appear to on an H100.
    imprecise("addmm_f16", "sum_dtype: f16", "f16", "f16"),
    imprecise("addmm_bf16", "sum_dtype: bf16", "bf16", "bf16"),
    imprecise("addmm_splits_long_k", "partial: f16", "f16", "f16", work_limit=750_000),
    imprecise("linear_relu", "sum_dtype: bf16", "bf16", "bf16", epilogue="relu"),
    imprecise("linear_gelu", "function_error: 7e-06, sum_dtype: f16", "f16", "f16", epilogue="gelu_tanh"),
]

FAULTY = {
    "Edge": [
        S("partial_rows_skipped", "unwritten", says="of each partial tile"),
        S("last_partial_column_unstored", "unwritten", says="the last column of each partial tile"),
        S("row_overrun", "out_of_bounds"),
        S("vector_tail_repeats", "wrong", "f16", "f16"),
    ],
    "K loop": [
        S("k_tail_dropped", "wrong"),
        S("short_pipeline", "wrong", "f16", "f16"),
        S("uneven_split_loses_rest", "wrong", split="workspace"),
        S("empty_slice_repeats", "wrong", split="atomic"),
        S("k_wraps_at_4096", "wrong"),
        S("last_product_of_long_k", "wrong", "bf16", "bf16"),
    ],
    "Schedule": [
        S("last_group_missed", "unwritten"),
        S("last_wave_missed", "unwritten"),
        S("two_waves_at_most", "unwritten"),
        S("third_batch_rereads_first", "wrong"),
    ],
    "Dispatch by size": [
        S("aligned_path", "wrong", work_limit=None),
        S("square_path", "wrong", "f16", "f16", keys={"tile": None}),
        S("vector_path", "wrong", work_limit=None),
        S("decoding_path", "wrong", "bf16", "bf16", work_limit=None),
        S("prefill_path", "wrong", work_limit=None),
        S("large_ragged_path", "wrong", work_limit=None),
        S("many_slices_path", "wrong", split="workspace"),
    ],
    "Extremes": [
        S("long_k_on_whole_tiles", "wrong", "bf16", "bf16", work_limit=None),
        S("long_k_in_many_batches", "wrong", work_limit=None),
        S("wrong_at_its_own_limit", "wrong", keys={"requires": ["k <= 6000"]}),
        S("tile_number_in_8_bits", "unwritten"),
        S("grid_capped_at_65535", "unwritten", work_limit=None),
        S("rows_capped_at_2_21", "unwritten", work_limit=None, says="out[2097152, 0] was never written"),
    ],
    "Empty": [
        S("empty_sum_skipped", "unwritten", keys={"empty": ["k"]}),
        S("empty_output_written", "out_of_bounds", keys={"empty": True}),
        S("empty_rows_read", "out_of_bounds", keys={"empty": ["m"]}),
    ],
    "Non-finite": [
        S("nan_becomes_zero", "wrong", says="It loses them"),
        S("nan_leaks_from_next_row", "wrong", "f16", "f16", says="They spoil elements"),
        S("infinity_clamped", "wrong", says="are infinite"),
    ],
    "Layout": [
        S("ld_b_ignored", "wrong"),
        S("stride_a_ignored", "wrong"),
        S("ld_d_rounded_up", "wrong out_of_bounds"),
        S("assumes_32_byte_alignment", "wrong"),
    ],
    "Stray access": [
        S("prefetch_past_a", "out_of_bounds", says="reads past the end of a"),
        S("read_before_b", "out_of_bounds", says="reads before the start of b"),
        S("bias_read_past_end", "out_of_bounds", epilogue="relu", says="reads past the end of d0"),
        S("write_before_out", "out_of_bounds", says="before the start of out"),
        S("workspace_overrun", "out_of_bounds", split="workspace", says="of a workspace"),
        S("d_overwritten", "input_modified", says="modifies its input d0"),
    ],
    "Epilogue": [
        S("beta_in_every_slice", "wrong", split="atomic"),
        S("alpha_only_in_first_tiles", "wrong"),
        S("alpha_loses_sign", "wrong"),
        S("zero_alpha_skips_store", "unwritten"),
        S("reads_d_at_zero_beta", "wrong", says="d0 must have no effect"),
        S("bias_by_row", "wrong", epilogue="relu"),
        S("relu_threshold", "wrong", epilogue="relu"),
        S("tanh_gelu_for_erf", "wrong", "f16", "f16", epilogue="gelu"),
        S("tanh_overflows", "wrong", epilogue="gelu_tanh"),
    ],
    "State": [
        S("adds_to_output", "wrong", says="depends on what `out` held"),
        S("atomics_without_zeroed", "wrong", split="atomic", keys={"zeroed": []}, says="zeroed"),
        S("workspace_assumed_clean", "wrong", split="workspace", says="workspace"),
        S("counter_left_dirty", "unwritten"),
        S("scratch_shared_by_streams", "nondeterministic", level="deep", says="second stream"),
        S("scratch_shared_by_threads", "nondeterministic", level="deep", says="another thread", only="host"),
        S("weights_cached_by_address", "nondeterministic", says="other values at the same addresses"),
    ],
    "Precision": IMPRECISE,
    "Values": [
        S("unsigned_bytes", "wrong", "i8"),
        S("signed_bytes", "wrong", "u8"),
        S("negated_minimum", "wrong", "i8"),
        S("i16_accumulator", "wrong", "i8"),
        S("wraps_for_saturate", "wrong", "i8", "i8", keys={"numerics": {"overflow": "saturate"}}),
        S("fp8_top_is_infinite", "wrong", "e4m3", says="ends of their dtype's range"),
        S("bf16_through_f16", "wrong", "bf16"),
        S("sum_saturates", "wrong"),
        S("tf32_that_saturates", "wrong"),
        S("tiny_values_dropped", "wrong"),
        S("subnormals_read_as_normal", "wrong", "f16", level="deep", says="subnormal", work_limit=3000),
    ],
    # The host runs a grid's threads one after another, so these imitate a race. races.py has a GPU's own.
    "Race": [
        S("wrong_once_in_50", "nondeterministic", only="host"),
        S("store_lost_once_in_50", "nondeterministic", only="host"),
        S("last_bit_once_in_20", "nondeterministic", only="host"),
        S("wrong_once_in_2000", "nondeterministic", level="deep", only="host"),
    ],
    "Hang, crash": [
        S("null_store", "crashed"),
        S("traps_on_one_row", "crashed"),
        S("wild_pointer_at_long_k", "crashed"),
        S("empty_slice_waits", "hung", split="atomic"),
        S("waits_on_partial_tile", "hung"),
        S("waits_on_three_batches", "hung"),
    ],
    "Index width": [
        S("row_offset_in_32_bits", "wrong crashed", says="`m * ld_a < 2 ** 31`"),
        S("batch_offset_in_32_bits", "wrong crashed", says="`batch * stride_a < 2 ** 31`"),
        S("carry_lost_at_4_gib", "wrong crashed out_of_bounds", says="seems to have 32 bits"),
        S("split_in_8_bits", "wrong", split="workspace"),
        S("batch_in_16_bits", "unwritten", work_limit=800_000),
    ],
    "Never run": [
        S("impossible_k", "untested", keys={"requires": ["k % 2 == 2"]}),
        S("contradictory_sizes", "untested", keys={"requires": ["m > n", "n > m"]}),
        S("impossible_alpha", "untested", keys={"requires": ["alpha != alpha"]}),
    ],
}

CORRECT = [
    S("plain"),
    S("reverse_order"),
    S("four_partial_sums", inputs="f16", out="f16"),
    S("truncating_sums"),
    S("alpha_on_each_product"),
    S(
        "bias_starts_the_sum",
        epilogue="relu",
        keys={"epilogue": "relu(acc + d0)", "requires": ["alpha == 1"]},
    ),
    S("f32_atomics", split="atomic"),
    S("f16_atomics", inputs="f16", out="f16", split="atomic", keys={"numerics": {"partial": "f16"}}),
    S("bf16_atomics", inputs="bf16", out="bf16", split="atomic", keys={"numerics": {"partial": "bf16"}}),
    S("f32_workspace", inputs="f16", out="f16", split="workspace", epilogue="relu"),
    S("declared_f16_accumulator", inputs="f16", out="f16", keys={"acc": "f16"}),
    S("declared_bf16_accumulator", inputs="bf16", out="bf16", keys={"acc": "bf16"}),
    S("declared_finite_only", keys={"numerics": {"finite_only": True}}),
    S("scale_before_the_sum", epilogue="scale"),
    S("takes_empty_problems", split="workspace", keys={"empty": True}),
    S("wrapping_bytes", inputs="i8", out="i8"),
    S("wrapping_unsigned_bytes", inputs="u8", out="u8"),
    S("tf32_truncated", keys={"a": "tf32:row", "b": "tf32:col"}),
    S("tf32_rounded", keys={"a": "tf32:row", "b": "tf32:col"}),
    S("gelu_by_erf", epilogue="gelu"),
    S("gelu_by_fast_exp", epilogue="gelu_tanh"),
    S("silu_by_fast_exp", inputs="bf16", out="bf16", epilogue="silu"),
    S("in_place", keys={"alias": {"out": "d0"}}),
    S("narrow_contract", keys={"requires": ["k % 24 == 0", "m >= 40", "n % 8 == 0"]}),
    S("no_tile", inputs="f16", keys={"tile": None, "stages": None}),
    *map(mended, IMPRECISE),
]


def faulty(target):
    return [s for group in FAULTY.values() for s in group if s.only in ("", target)]


def entry(specimen, target):
    s = specimen
    kernel = s.name.removesuffix(MENDED)
    defines = {"SPECIMEN": kernel, "IN": s.inputs, "OUT": s.out, "SPLIT": s.split, "EPILOGUE": s.epilogue}
    pointers = ["ptr a", "ptr b", "ptr d0", "ptr out", "ptr workspace"]
    strides = [f"i64 {kind}_{name}" for kind in ("ld", "stride") for name in ("a", "b", "d0", "out")]
    sizes = ["i32 m", "i32 n", "i32 k", "i32 batch", "i32 1" if s.split == "none" else "i32 split_k"]
    step = {
        "module": {"source": str(SOURCE), "defines": defines | {"ATOMIC": s.split == "atomic"}},
        "grid": "sm_count",
        "block": 256,
        "args": [*pointers, *strides, *sizes, "f32 alpha", "f32 beta" if s.epilogue == "blas" else "f32 1"],
    }
    symbols = ["gemm", *["reduce"] * (s.split == "workspace"), *["remember"] * ("cached" in s.name)]
    return {
        "name": s.name,
        "op": "gemm",
        "target": target,
        "a": f"{s.inputs}:row",
        "b": f"{s.inputs}:col",
        "ds": [f"{s.out}:{'row' if s.epilogue == 'blas' else 'per_col'}"],
        "out": f"{s.out}:row",
        "acc": "f32",
        "epilogue": EPILOGUES[s.epilogue],
        "tile": [16, 16, 8],
        "stages": 3,
        "split": s.split,
        "zeroed": ["out"] if s.split == "atomic" else [],
        "workspace": "4 * batch * split_k * m * n" if s.split == "workspace" else 0,
        "launch": [step | {"symbol": name} for name in symbols],
        **s.keys,
    }


def write_pack(path, specimens, target):
    path.write_text(
        json.dumps({"muster": 1, "name": "specimens", "instances": [s.entry(target) for s in specimens]})
    )
    return path


def misjudged(specimens, run):
    """A line for each specimen whose verdict, or whose explanation, is not the right one."""
    results = {result.name: result for result in run.instances}
    lines = list(run.errors)
    for specimen in specimens:
        result = results[specimen.name]
        text = explanation(result)
        advice = [line.strip() for line in text.splitlines() if "numerics:" in line]
        is_right = specimen.accepts(result.verdict) and "".join(advice) == specimen.numerics
        if not is_right or specimen.says not in text:
            wanted = f"{specimen.verdicts} {specimen.says!r} {specimen.numerics}"
            lines.append(f"{specimen.name} is {result.verdict}, for {wanted}: {text}")
    return lines
