// As much of CUDA and CUTLASS as the grouped library step uses, for f32 on the host. The GEMM is as strict as
// Hopper's: it aborts on a misaligned group, and takes the strides of a group's scales from the group's size.
#include <cstdint>
#include <cstdlib>

#define __global__
#define __device__
#define CUTLASS_HOST_DEVICE
using cudaStream_t = void *;
enum { cudaSuccess };
static int cudaGetLastError() { return cudaSuccess; }
static struct { int x; } blockIdx, blockDim, threadIdx;

template <class Thread>
void launch(int blocks, int threads, Thread thread) {
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) thread();
}

struct Extents { int m, n, k; };

namespace cute {
template <class Stride>
Stride make_int_tuple_from(int64_t ld) { return ld; }
inline Extents make_shape(int m, int n, int k, int) { return {m, n, k}; }
}  // namespace cute

struct Emitted_base {
  struct ProblemShape {
    using UnderlyingProblemShape = Extents;
    int groups;
    Extents *on_device, *on_host;
  };
  struct CollectiveMainloop {
    static constexpr bool MMajorSFA = true, NMajorSFB = true;
    static constexpr int ScaleGranularityM = BLOCK_M;
    struct ScaleConfig {
      static Extents tile_atom_to_shape_SFA(Extents shape) { return shape; }
      static Extents tile_atom_to_shape_SFB(Extents shape) { return shape; }
    };
    struct Arguments {
      const float **ptr_A, **ptr_B, **ptr_SFA, **ptr_SFB;
      int64_t *dA, *dB;
      Extents *layout_SFA, *layout_SFB;
    };
  };
  struct CollectiveEpilogue {
    struct Arguments {
      struct { float alpha, beta; } thread;
      const float **ptr_C;
      float **ptr_D;
      int64_t *dC, *dD;
    };
  };
};

namespace cutlass {
enum class Status { kSuccess, kErrorInternal };
inline const char *cutlassGetStatusString(Status) { return "misaligned"; }
struct tfloat32_t; struct half_t; struct bfloat16_t; struct float_e4m3_t; struct float_e5m2_t; struct int4b_t;
template <class> struct complex;
namespace layout { struct RowMajor; struct ColumnMajor; }

namespace gemm {
enum class GemmUniversalMode { kGrouped };

template <class Kernel>
struct GemmUniversalAdapter {
  struct Arguments {
    GemmUniversalMode mode;
    typename Kernel::ProblemShape shapes;
    typename Kernel::CollectiveMainloop::Arguments mainloop;
    typename Kernel::CollectiveEpilogue::Arguments epilogue;
    struct { int sm_count; } hw_info;
  } given;

  static bool is_aligned(Extents shape) {
    return (A_IS_ROW ? shape.k : shape.m) % 4 == 0 && (B_IS_ROW ? shape.n : shape.k) % 4 == 0 && shape.m % D_ALIGN == 0;
  }

  static Status can_implement(const Arguments &given) {
    return is_aligned(*given.shapes.on_host) && given.epilogue.ptr_C ? Status::kSuccess : Status::kErrorInternal;
  }

  static size_t get_workspace_size(const Arguments &) { return 256; }

  Status initialize(const Arguments &arguments, void *workspace, cudaStream_t) {
    given = arguments;
    if (uintptr_t(workspace) % 128) std::abort();
    for (int i = 0; i < 256; ++i) static_cast<char *>(workspace)[i] = 0x7f;
    return Status::kSuccess;
  }

  Status run(cudaStream_t) {
    auto &[_, shapes, in, out, hardware] = given;
    auto cdiv = [](int x, int y) { return (x + y - 1) / y; };
    for (int g = 0; g < shapes.groups; ++g) {
      auto [m, n, k] = shapes.on_device[g];
      const float *a = in.ptr_A[g], *b = in.ptr_B[g];
      if (!is_aligned({m, n, k}) || uintptr_t(a) % 16 || uintptr_t(b) % 16 || uintptr_t(out.ptr_D[g]) % (4 * D_ALIGN))
        std::abort();
      for (int64_t i = 0; i < m; ++i)
        for (int64_t j = 0; j < n; ++j) {
          float sum = 0;
          for (int64_t t = 0; t < k; ++t) {
            float product = a[A_IS_ROW ? i * in.dA[g] + t : t * in.dA[g] + i] *
                            b[B_IS_ROW ? t * in.dB[g] + j : j * in.dB[g] + t];
            if (in.ptr_SFA)
              product *= in.ptr_SFA[g][i / BLOCK_M + t / BLOCK_K * cdiv(m, BLOCK_M)] *
                         in.ptr_SFB[g][j / BLOCK_N + t / BLOCK_K * cdiv(n, BLOCK_N)];
            sum += product;
          }
          float source = out.thread.beta ? out.thread.beta * out.ptr_C[g][i + j * out.dC[g]] : 0;
          out.ptr_D[g][i + j * out.dD[g]] = out.thread.alpha * sum + source;
        }
    }
    return Status::kSuccess;
  }
};

namespace device { using gemm::GemmUniversalAdapter; }
}  // namespace gemm
}  // namespace cutlass
