"""The lists that AITER, hipBLASLt and PyTorch's TunableOp write. The rows are made up."""

import pytest

from muster import MusterError, Problem
from muster.files.shapes import read_shapes

BENCH = "hipblaslt-bench"
TWO = [Problem(8, 16, 64, 1), Problem(72, 24, 40, 3)]


@pytest.fixture
def read(tmp_path):
    def from_lines(*lines):
        (tmp_path / "shapes").write_text("\n".join(lines))
        return read_shapes(tmp_path / "shapes")

    return from_lines


def test_aiters_split_belongs_to_its_kernel_and_b_is_the_batch(read):
    header = "gfx,cu_num,B,M,N,K,kernelId,splitK,us,kernelName"
    rows = "gfx942,80,1,8,16,64,5,0,1.5,k_64x16x16", "gfx942,80,3,72,24,40,7,3,2.5,k_64x32x32"
    assert read(header, *rows) == read("B,M,N,K", "1,8,16,64", "3,72,24,40") == TWO
    assert read("M,N,K,bias,outdtype,splitK,us", "8,16,64,True,torch.bfloat16,0,2") == [Problem(8, 16, 64)]
    assert read("M,N,K,splitK,us", "8,16,64,3,2") == [Problem(8, 16, 64, split_k=3)]


def test_tunable_op_gives_the_product_that_pytorch_was_asked_for(read):
    assert (
        read(
            "Validator,PT_VERSION,2.9.1",
            "Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-",
            "GemmTunableOp_BFloat16_TN,tn_16_8_64_ld_64_64_16,Default,0.01",
            "GemmTunableOp_float_NN,nn_16_8_64,Gemm_Rocblas_7,0.01",
            "GemmAndBiasTunableOp_Half_TN,tn_16_8_64,Default,1,BLAS_PARAMS: - { M: 16, N: 8, K: 64 }",
            "ScaledGemmTunableOp_Float8_e5m2_Float8_e5m2_Half_TN,tn_16_8_64_ld_64_64_16_rw_1_bias_None",
            "GemmStridedBatchedTunableOp_float_NT,nt_24_72_40_B_3_ld_24_72_24,Default,0.02",
        )
        == TWO
    )


@pytest.mark.parametrize(
    "lines",
    [
        (
            f"{BENCH} --api_method c -m 8 -n 16 -k 64 --lda 64 --transA T --splitk 0",
            "Loaded 3 layers in 2.5 s",
            f"[rank 0] {BENCH} -k 40 -n 24 -m 72 --batch_count 3 --bias_vector",
        ),
        (
            "#!/bin/sh",
            f"# {BENCH} -m 1 -n 1 -k 1",
            f"./{BENCH} \\",
            f"  --sizem 8 --sizen 16 --sizek 64 && {BENCH} -m 72 -n 24 -k 40 --batch 3 >log  # -m 5",
        ),
        ("$BENCH -m 8 -n 16 -k 64", "- {function: matmul, M: 72, N: 24, K: 40, batch_count: 3}"),
        ("- { function: matmul, M: 8, N: 16, K: 64, transB: N }", "- {M: 72, N: 24, K: 40, batch_count: 3}"),
        ("- M: 8", "  N: 16", "  K: 64", "- {M: 72, N: 24,", "   K: 40, batch_count: 3}"),
        (
            "include: hipblaslt_common.yaml",
            "Definitions:",
            "  - &sizes [{M: 8, N: 16, K: 64}, {M: 72, N: 24, K: 40, batch_count: 3}]",
            "Tests:",
            "- {function: matmul, matrix_size: *sizes, transA: [N, T]}",
        ),
    ],
)
def test_hipblaslts_sizes_keep_their_names(read, lines):
    assert read(*lines) == TWO


def test_hipblaslts_scalars_defaults_groups_and_ranges(read):
    assert read(f"{BENCH} -m 8 --alpha 2.000000 --beta -1 --splitk 4") == [Problem(8, 128, 128, 1, 4, 2, -1)]
    assert read(f"{BENCH} --grouped_gemm -m 1 -n 2 -m 3 -n 4 -k 5") == [
        Problem(1, 2, 5, 1),
        Problem(3, 4, 5, 1),
    ]
    assert read("- {M: [1, 2], N: 4..8..4, K: 3, alpha_beta: {alpha: 2, beta: 0}}") == [
        Problem(m, n, 3, 1, alpha=2, beta=0) for m in (1, 2) for n in (4, 8)
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("GemmTunableOp_float_NN,nn_16_8", "TunableOp's parameters are missing or unknown"),
        ("GemmTunableOp_float_NN,nn_16_8_64_G_4,Default,1", "TunableOp's parameters are missing or unknown"),
        ("8,16,64", "this line has sizes in another form"),
        (f"{BENCH} --yaml sizes.yaml", "the command names no size"),
        (f"{BENCH} -m $M -n 16 -k 64", "m: '$M' is not a size"),
        (f"{BENCH} -m 8 -n 16 -k", "k: no size is given"),
        (f"{BENCH} -m 4,096 -n 16 -k 64", "m: '4,096' is not a size"),
        ("- {function: matmul, M: 4,096, N: 16, K: 64}", "M: a comma ends the value"),
        ("- {M: 8, N: 16, depth: 64}", "no value is given for k"),
    ],
)
def test_no_line_of_a_log_is_lost(read, line, message):
    with pytest.raises(MusterError) as error:
        read(f"{BENCH} -m 1 -n 2 -k 3", line)
    assert f":2: {message}" in str(error.value)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("- {M: [1], N: 2, K: 3}", "- {M: 1, N: 2, K: 3, more: [{M: 4}]}"), ":2: the sizes under 'more'"),
        (("- {M: 1, N: 2, K: 3}", "- {function: matmul, M: 1"), "not valid YAML"),
        (
            ("include: more.yaml", "Tests:", "- {M: 1, N: 2, K: 3}"),
            ":1: include: included files are not read",
        ),
        (("token,model_dim,inter_dim,expert,topk", "16,64,32,8,2"), "no header names the columns"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_refused(read, lines, message):
    with pytest.raises(MusterError) as error:
        read(*lines)
    assert message in str(error.value)
