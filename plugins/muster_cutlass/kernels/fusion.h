// An epilogue visitor tree that computes FORMULA of acc, d0 and, if SOURCES is 2, d1. d0 is CUTLASS's C.
#pragma once

__device__ __forceinline__ float relu(float x) { return fmaxf(x, 0.f); }
__device__ __forceinline__ float times_sigmoid(float x, float y) { return __fdividef(x, 1.f + __expf(-y)); }
__device__ __forceinline__ float silu(float x) { return times_sigmoid(x, x); }
__device__ __forceinline__ float fastgelu(float x) {
  return times_sigmoid(x, x * (2 * 0.035677f * x * x + 2 * 0.797885f));
}

template <class Values>
struct Formula {
  static __device__ __forceinline__ float of(float acc, float d0, float d1 = 0) { return FORMULA; }

  template <class... Sources>
  __device__ __forceinline__ Values operator()(Values const &acc, Sources const &...ds) const {
    Values out;
    CUTLASS_PRAGMA_UNROLL
    for (int i = 0; i < Values::kElements; ++i) out[i] = of(acc[i], ds[i]...);
    return out;
  }
};

namespace fusion = cutlass::epilogue::fusion;

template <class... Loads>
using Tree = fusion::Sm90EVT<
    fusion::Sm90Compute<Formula, types::D_TYPE, float, cutlass::FloatRoundStyle::round_to_nearest>,
    fusion::Sm90AccFetch, fusion::Sm90SrcFetch<types::C_TYPE>, Loads...>;

#if SOURCES == 2
using Second = cutlass::epilogue::collective::detail::AuxLoadDescriptor<
    cutlass::epilogue::collective::detail::EpilogueDescriptor<Tile, EpilogueTile, types::C_TYPE, types::D_TYPE,
                                                              EpilogueSchedule>,
    types::D_LAYOUT, types::C_TYPE>;
using Fusion = Tree<fusion::Sm90AuxLoad<Second::Stages, Second::EpilogueTile, Second::Element, Second::Stride,
                                        Second::SmemLayoutAtom, Second::CopyOpS2R>>;
#else
using Fusion = Tree<>;
#endif
