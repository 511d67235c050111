"""Real compiles for sm_90, which need no card."""

import shutil

import pytest
import torch
from tunefork_cuda import CudaKernel
from tunefork_cuda.compiling import cache as cache_module
from tunefork_cuda.compiling.precision import read_precision

from tunefork import TuneforkError, UsageError


def kernel(source, name="k", **more):
    return CudaKernel(source, name, grid=1, block=1, **more)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('extern "C" __global__ void k(const float *__restrict__ in, float out[], int n = 4) {}', "in_ out n"),
        ("__global__ void __launch_bounds__(2 * (B >> 1))\nk(Pair<int, 2> p, /* int m, */ unsigned n) {}", "p n"),
        ("__global__ void k(float*, unsigned int, const Tile, ns::Tile) {}", "arg0 arg1 arg2 arg3"),
        ("__global__ void k(int, int);\n// __global__ void k(int c) {}\n__global__ void k(int a, int b) {}", "a b"),
        ("__device__ void k(long c) {}\n__global__ void k(void) { k(1); }", ""),
    ],
)
def test_the_parameters_names_are_read_from_the_declaration(text, names):
    assert kernel(text).parameters == tuple(names.split())


@pytest.mark.parametrize(
    "text",
    [
        "__global__ void k(int a,\n#if X\nint b,\n#endif\nint c) {}",
        "#if X\n__global__ void k(int a, int c) {}\n#else\n__global__ void k(int c, int a) {}\n#endif",
        "#define MAKE(name) __global__ void name(int a, int c) {}\nMAKE(k)",
    ],
)
def test_names_that_cannot_be_read_for_certain_must_be_given(text):
    with pytest.raises(UsageError, match="parameters="):
        kernel(text)
    assert len(kernel(text, parameters=["a", "c"]).compile("sm_90").types) == 2


def test_the_compiler_gives_each_parameters_type():
    text = """
    #include <cuda_fp16.h>
    enum class Mode : unsigned char { one };
    struct Hidden;
    struct alignas(8) Pair { int a; float b; };
    typedef long index_t;
    namespace ops { template <typename T, int N = 2> __global__ void k(
        const T* __restrict__ a, volatile float4* b, half2* c, void* d, Hidden* e, int** f, float (*g)[N],
        const index_t h, Mode i, T j, const __grid_constant__ Pair l, bool m) {} }
    """
    types = kernel(text, "ops::k").compile("sm_90", T=torch.float16).types
    assert [f"{each.element}{'*' * each.is_pointer} {each.size}" for each in types] == [
        *("float16* 2", "float32* 16", "float16* 4", "void* 1", "struct* 1", "pointer* 8", "float32* 4"),
        *("int64 8", "uint8 1", "float16 2", "struct 8", "bool 1"),
    ]


def test_it_reports_the_registers_spills_and_shared_memory_of_the_right_kernel():
    text = """
    __global__ void other(float* x) { __shared__ float s[9]; s[threadIdx.x] = *x; __syncthreads(); *x = s[1]; }
    __global__ void k(float* x) {
      __shared__ float s[64];
      float held[48];
      _Pragma("unroll") for (int i = 0; i < 48; i++) held[i] = x[i * blockDim.x];
      s[threadIdx.x] = *x;
      __syncthreads();
      _Pragma("unroll") for (int i = 0; i < 48; i++) x[i] = held[i] * s[i];
    }"""
    free, tight = (kernel(text, options=each).compile("sm_90") for each in ({}, {"max_register_count": 24}))
    assert (free.registers > 48, free.local_bytes, free.shared_bytes) == (True, 0, 256)
    assert (tight.registers, tight.local_bytes > 0) == (24, True)


def test_an_error_names_the_users_file_and_line(tmp_path):
    (tmp_path / "tile.h").write_text("#pragma once\n#if B == 2\nconstexpr int x = missing;\n#endif\n")
    (tmp_path / "k.cu").write_text('#include "tile.h"\n__global__ void k() { int unused;\nstatic_assert(B == 2); }')
    for value, start in ((2, 'tile.h(3): error: identifier "missing"'), (3, "k.cu(3): error: static assertion")):
        with pytest.raises(TuneforkError) as caught:
            kernel(tmp_path / "k.cu").compile("sm_90", B=value)
        assert str(caught.value).startswith(f"{tmp_path}/{start}")


def test_too_much_shared_memory_is_an_error_of_the_compile():
    text = "__global__ void k(int* x) { __shared__ int s[99999]; s[*x] = 1; __syncthreads(); *x = s[1]; }"
    with pytest.raises(TuneforkError, match=r"^ptxas error.*too much shared data"):
        kernel(text).compile("sm_90")


def test_a_source_that_would_overrule_a_tunable_is_refused():
    with pytest.raises(TuneforkError, match=r"k.cu\(1\): error: the source defines B too"):
        kernel("#define B 4\n__global__ void k() {}").compile("sm_90", B=8)


@pytest.mark.parametrize("value", ["1\n#error injected", "1 \\", "1 /*", float("nan"), None, (1, 2)])
def test_a_constant_cannot_reach_beyond_its_line(value):
    with pytest.raises(UsageError, match="the constant B must be"):
        kernel("__global__ void k() { B; }").compile("sm_90", B=value)


def test_a_misspelt_or_skipped_constant_is_refused():
    made = kernel("template <int A = 1, int B = 2> __global__ void k() {}")
    with pytest.raises(UsageError, match="C is used by neither"):
        made.compile("sm_90", C=1)
    with pytest.raises(UsageError, match="needs its template argument A"):
        made.compile("sm_90", B=1)


@pytest.fixture
def project(tmp_path):
    for name, text in {
        "src/k.cu": '#include "../near.h"\n__global__ void k(int* x) { __shared__ int s[SIZE]; *x = s[*x]; }',
        "near.h": "#include <lib/far.h>",
        "include/lib/far.h": '#include "size.h"',
        "include/lib/size.h": "#define SIZE 10",
    }.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text.replace("*x = s[*x];", "s[*x] = 1; __syncthreads(); *x = *s;"))
    return tmp_path / "project"


def test_a_headers_text_is_in_the_key_and_its_place_is_not(project):
    def made(root):
        return kernel(root / "src/k.cu", include_dirs=root / "include")

    before, moved = made(project), made(shutil.copytree(project, project.with_name("moved")))
    (project / "include/lib/size.h").write_text("#define SIZE 20")
    cubins = [each.compile("sm_90") for each in (before, moved, made(project))]
    assert [each.shared_bytes for each in cubins] == [40, 40, 80]
    assert cubins[0].key == cubins[1].key != cubins[2].key


def test_a_header_that_the_key_misses_is_not_compiled_in(project):
    (project / "src/k.cu").write_text('#include "../near.h"\n#include NAME\n__global__ void k() {}')
    (project / "include/other.h").write_text("")
    with pytest.raises(TuneforkError, match=r'cannot open source file "other.h"'):
        kernel(project / "src/k.cu", include_dirs=project / "include").compile("sm_90", NAME='"other.h"')
    with pytest.raises(UsageError, match="give include_dirs="):
        kernel(project / "src/k.cu", options={"include_path": str(project)})


def test_the_cache_serves_a_whole_file_and_replaces_a_damaged_one(cache, monkeypatch):
    made = kernel("__global__ void k(int* cached) { *cached = 1; }")
    cubin = made.compile("sm_90")
    (cache / cubin.key).write_bytes((cache / cubin.key).read_bytes()[:-1] + b"!")
    assert made.compile("sm_90") == cubin
    monkeypatch.setattr(cache_module, "compile_unit", None)
    assert made.compile("sm_90") == cubin


def test_without_a_cache_it_still_compiles_and_says_so(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TUNEFORK_CUDA_CACHE", str(tmp_path / "file/cache"))
    assert kernel("__global__ void k() {}").compile("sm_90").code.startswith(b"\x7fELF")
    assert "set TUNEFORK_CUDA_CACHE" in caplog.text


@pytest.mark.parametrize(
    ("body", "rounds_to"), [("*x = __float2half(__half2float(*x) * 3.1f);", None), ("*x = *x * x[1];", "float16")]
)
def test_only_arithmetic_in_a_narrow_type_counts_as_rounding(body, rounds_to):
    found = kernel(f"#include <cuda_fp16.h>\n__global__ void k(half* x) {{ {body} }}").compile("sm_90").precision
    assert (found.precision, found.rounds_to) == ("float16", rounds_to)


@pytest.mark.parametrize(
    ("ptx", "expected"),
    [
        ("fma.rn.f32 %f1, %f2, %f3, %f4; // add.f16", (None, None, 0, False)),
        ("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%f1};", ("tfloat32", None, 8e-3, False)),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%f1};", ("bfloat16", None, 1e-3, False)),
        ("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%f1};", (None, None, 1e-3, False)),
        ("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r1};", ("float16", "float16", 1e-3, False)),
        ("{atom.add.noftz.f16x2 %r1, [%rd1], %r2;}", ("float16", None, 0, True)),
    ],
)
def test_tensor_cores_and_narrow_atomics_widen_the_tolerance(ptx, expected):
    found = read_precision(ptx)
    assert (found.precision, found.rounds_to, found.product_error, found.narrow_atomics) == expected


def test_template_arguments_follow_the_declaration_in_the_kernels_own_namespace():
    text = """
    template <int ROWS, int COLS> __global__ void k(int* x) { printf("}"); }
    namespace ops { namespace v1 { template <int ROWS, int COLS> __global__ void k(int* x) {} }
    namespace v2 { template <int COLS, int ROWS> __global__ void k(int* y) { static_assert(ROWS == 1); } } }
    """
    assert kernel(text, "ops::v2::k").compile("sm_90", ROWS=1, COLS=2)
    assert kernel(text).declaration.template == kernel(text, "ops::v1::k").declaration.template == ("ROWS", "COLS")


@pytest.mark.parametrize(
    "head",
    [
        "template <\n#ifdef SPLIT\nint PARTS,\n#endif\nint ROWS, int COLS = 4>",
        "#ifdef FLIP\ntemplate <int COLS, int ROWS>\n#else\ntemplate <int ROWS, int COLS>\n#endif\n",
    ],
)
def test_template_parameters_that_depend_on_the_preprocessor_are_refused(head):
    with pytest.raises(UsageError, match="template parameters"):
        kernel(f"{head} __global__ void k(int* x) {{}}")


def test_a_constant_keeps_its_value_or_is_refused():
    negative = kernel("__global__ void k() { static_assert(N < 0 && N + 1 == -9223372036854775807LL); }")
    assert negative.compile("sm_90", N=-(2**63))
    with pytest.raises(UsageError, match="64 bits"):
        negative.compile("sm_90", N=2**64)
    assert negative.kinds_of({"N": 0.0}) != negative.kinds_of({"N": -0.0})


def test_a_constant_cannot_bring_in_a_header_that_the_key_lacks(tmp_path):
    with pytest.raises(UsageError, match="absolute path"):
        kernel("#include OP\n__global__ void k() {}").compile("sm_90", OP=f'"{tmp_path}/op.cuh"')


def test_a_linked_source_takes_the_headers_beside_the_link(tmp_path):
    (tmp_path / "variant").mkdir()
    (tmp_path / "k.cu").write_text('#include "v.h"\n__global__ void k() { static_assert(V == 2); }')
    (tmp_path / "v.h").write_text("#define V 1")
    (tmp_path / "variant/v.h").write_text("#define V 2")
    (tmp_path / "variant/k.cu").symlink_to(tmp_path / "k.cu")
    assert kernel(tmp_path / "variant/k.cu").compile("sm_90")
