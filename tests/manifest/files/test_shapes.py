import json

import pytest

from muster import MusterError, Problem
from muster.catalogue.suites import read_suite
from muster.files.shapes import read_shapes
from muster.model.operations import BUILT_IN
from support.commands import Swept, gemm, muster, write_pack

TWO = [Problem(8, 16, 4096), Problem(72, 24, 40)]
PROFILER = "Problem,Provider,OperationKind,Operation,Status,m,n,k,A,B,"
PROFILER += "alpha,beta,split_k_slices,batch_count,cta_m,GB/s\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "shapes.csv").write_bytes(text.encode())
        return read_shapes(tmp_path / "shapes.csv")

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k\n8,16,4096\n72,24,40",
        "\ufeffM,N,K\r\n8,16,4096\r\n\r\n,,\r\n72,24,40\r\n",
        "m,n,k\r8,16,4096\r72,24,40\r",
        "sep=;\nm;n;k;note\n8;16;4.096;a, b\n72;24;40,0;\n",
        "k\tm\tn\n4 096\t8\t16\n40\t72\t24\n",
        "M N K shapes\nModel 3, 8B,,\n\nlayer, M (tokens), N, K\nqkv, 8, 16, 4096\nDecode\nup, 72, 24, 40\n",
        '"m","n","k","note"\n8.0,16,"4,096","two\nlines"\n72,24,4.0E+01,\n',
        "# m n k\n8   16  4096\n# 1 1 1\n 72 24 40\n",
        "| m | n | k |\n|---|---|--:|\n| 8 | 16 | 4096 |\n| 72 | 24 | 40 |\n",
        ",m,n,k\n0,8,16,4096\n,k,n,m\n0,40,24,72\n1,4096,16,8\n",
        "layer,m,n,k\nqkv,8,16,4096\nup,72,24,40\nTotal,80,40,4136\n",
        "m=8,n=16,k=4096\nM=72 N=24 K=40\n",
        "#,m,n,k\n7B model\n#1,8,16,4096\n#2,72,24,40\n",
        '8.0,,16,"4,096"\n72,,24,4.0E+01\n',
        "K: 4096 or less\nm,n,k\n8,16,4096\n72,24,40\n",
        "MxKxN\n8x4096x16\n72x40x24\n",
        "Our GEMM shapes\nK x M x N\n4096 x 8 x 16\nThe small ones\n40x72x24\n",
        "Shapes (N, M, K)\n(16, 8, 4096)\n(24, 72, 40)\n",
        "(m, k, n)\n(8, 4096, 16)\n# as MNK\n72 24 40\n",
        "layer,MxKxN,us\nqkv,8x4096x16,3\nup,72 x 40 x 24,1\n",
        "Llama 3 70B, TP 8, run 2\nExported 2026-01-02 10:30\n"
        "Tiles of 128x128x64\nm,n,k\n8,16,4096\n72,24,40\n",
        "m = 8, n = 16, k = 4096\nm = 72, n = 24, k = 40\n",
        "layer,m,n,k,us\nqkv,8,16,4096,1\nSubtotal,8,16,4096,1\n"
        "up,72,24,40,3\nSubtotal,72,24,40,3\nAverage,,,,2\n",
        "Our shapes\n8,16,4096\n72x24x40  # small\n",
        "operation_name,cta_m,problem-size::m,problem-size::n,problem-size::k\nx,128,8,16,4096\ny,64,72,24,40\n",
        'cutlass_profiler --m=8 --n=16 --k=4096 --cluster_m=2,"{""m"": 8, ""n"": 16}"\n'
        'cutlass_profiler --kernels=x --m=72 --n=24 --k=40,"{""m"": 72, ""n"": 24}"\ntestcase,metadata\n',
    ],
)
def test_every_way_of_saving_gives_the_same_problems(read, text):
    assert read(text) == TWO


def test_the_profilers_output_is_read_from_its_log(read):
    log = "  Arguments: --m=1 --n=2 \\\n --k=3\n\nCSV Results:\n\n" + PROFILER
    log += "1,CUTLASS,gemm,one,success,8,16,32,f16:row,f16:column,2,0.5,3,4,128,1.5\n" * 2
    log += "2,CUTLASS,gemm,one,success,8,16,32,cf32:row,cf32:row,1+i-2,1e-3,1,1,128,\n"
    assert read(log) == [Problem(8, 16, 32, 4, 3, 2, 0.5), Problem(8, 16, 32, 1, 1, 1 - 2j, 0.001)]


def test_optional_columns(read):
    assert read("B;M;N;K;beta\n2;8:16:8;4;any;0,5\n;1;2;3;\n") == [
        Problem(8, 4, batch=2, beta=0.5),
        Problem(16, 4, batch=2, beta=0.5),
        Problem(1, 2, 3),
    ]
    assert read("BxMxNxK\n2x3x4x5\n") == read("b=2 m=3 n=4 k=5\n") == [Problem(3, 4, 5, 2)]
    assert read("layer,m,n\nnorm,3,4\n") == [Problem(3, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m;n;k\n1.000;8;8\n", ":2: m: '1.000' is ambiguous; write 1 or 1000"),
        ("m;n;k;alpha\n8;8;8;1,250\n", ":2: alpha: '1,250' is ambiguous"),
        ("m,n,k\n8,8,8\n4,096,8,8\n", ":3: the row has 4 cells, and the header has 3"),
        ("m,n,k\n8,8\n", ":2: k: the cell is empty"),
        ("m,n,k\n8,8,1.5\n", ":2: k: '1.5' is not a size"),
        ("m,n,k,batch\n8,0,8,0\n", ":2: batch: '0': sizes lie between 1"),
        ("layer,m,n,k\nup;8;8;8\n", ":2: m: the cell is empty"),
        ("m,n,depth\n8,8,8\n", ":2: no column is called k. If 'depth' is k"),
        ("m,n,k,M\n8,8,8,8\n", ":1: the columns 'm' and 'M' both give m"),
        ('m,n,k,note\n8,8,8,"oops\n9,9,9,\n', "quotation mark"),
        ("8,8,8\n2,8,8,8\n", ":2: no header names the columns"),
        ("n,h,w,c,k\n1,2,3,4,5\n", ":2: no header names the columns"),
        ("m,n,k\n#REF!,8,8\n9,9,9\n", ":2: m: '#REF!' is not a size"),
        ("qkv 8 8 8\n4 4 4\n", ":1: no header names the columns"),
        ("4,096,8\n", ":1: n: '096' looks like the end of a number"),
        ("batch,seq,hidden\n8,128,768\n", ":1: 'batch,seq,hidden' looks like a header"),
        ("Our shapes\nrows cols depth\n8 128 768\n", ":2: 'rows cols depth' looks like a header"),
        ("batch size\tseq\thidden\n8\t128\t768\n", "looks like a header"),
        ("BxSxH\n8x128x768\n", "looks like a header"),
        ("# batch,seq,hidden\n8,128,768\n", "looks like a header"),
        ("MxNxK\n8x8x8\nbatch x seq x hidden\n8x128x768\n", ":3: 'batch x seq x hidden' looks like"),
        ("MxKxN\n2x8x8x8\n", ":2: the header names m, k, n, so a row is just 3 sizes"),
        ("m,n,k\n8,8,8\nm k n\n1,2,3\n", ":3: 'm k n' names another order"),
        ("8,8,8\nm,n,k\n9,9,9\n", ":1: this line has sizes, but stands above the header in line 2"),
        ("qkv,8,8\nlayer,m,n\nup,9,9\n", ":1: this line has sizes"),
        ("qkv 8x8x8\nm,n,k\n9,9,9\n", ":1: this line has sizes"),
        ("m=8 n=8 k=8\nm,n,k\n9,9,9\n", ":1: this line has sizes"),
        ("a,c,d,m,n,k\n8,8,8\n,,,9,9,9\n", ":2: m: the cell is empty"),
        ("m,n,k\n9,9,9\nM8_N8_K8\n", ":3: m: 'M8N8K8' is not a size"),
        ("layer,m,n,k\nup,9,9,9\naverage,8,8,8\n", ":3: the row 'average' has sizes that are not the sums"),
        ("id,m,n,k\n#1,8,8,8\n2,9,9,9\n", ":2: '#1' may number a row or start a comment"),
        ('9x9x9\n{"m": 8, "n": 8, "k": 8}\n', ":2: no header names the columns"),
        ("9x9x9\nqkv #1 8,8,8,8\n", ":2: no header names the columns"),
        ("m=8 n=8 k=8; m=9 n=9 k=9\n", ":1: m is given twice"),
        ("m=8 n=8 depth=64\n", ":1: the row has no k. If 'depth' is k"),
        ("#REF!,8,8\n9,9,9\n", ":1: '#REF!' is not a size"),
        ("m,n,k,note\n4,096,8,8\n", ":2: n: '096' looks like the end of a number"),
        ("batch_seq_hidden\n8x128x768\n", "looks like a header"),
        ("m,n,k\n", "no problem is listed"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_line(read, text, message):
    with pytest.raises(MusterError) as error:
        read(text)
    assert message in str(error.value)


def test_a_suite_finds_its_file_beside_it_and_its_keys_replace_columns(tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,beta\n1,2,3,0\n1,2,3,5\n")
    (tmp_path / "suite.yaml").write_text(
        "muster: 1\ntypes: (f32, f32, f32, f32, row, col, row)\nproblems: shapes.csv\nbeta: [1, 2]\n"
    )
    (test,) = read_suite(tmp_path / "suite.yaml", BUILT_IN).tests
    assert test.problems == (Problem(1, 2, 3, beta=1), Problem(1, 2, 3, beta=2))


def test_commands_take_several_files(tmp_path):
    (tmp_path / "one.csv").write_text("m,n,k\n3,5,8\n")
    (tmp_path / "two.csv").write_text("3x5x7\n")
    pack = write_pack(tmp_path, gemm(requires=["k % 8 == 0"]))
    files = ["--pack", pack, "--problems", tmp_path / "one.csv", "--problems", tmp_path / "two.csv"]
    (listed,) = json.loads(muster("list", *files, "--format", "json").stdout)
    assert "(at m=3 n=5 k=7)" in listed["reason"]
    assert muster("list", *files, "--k", "16", "--count").stdout == "1\n"
    swept = Swept(tmp_path, *files, "--level", "quick", "--checker", "numpy", "-j", "1")
    assert (swept.verdicts, swept.report["cases"]) == ({"gemm": "passed"}, 1)
