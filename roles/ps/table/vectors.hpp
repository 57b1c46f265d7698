// Chooses vector instructions at run time, so that one binary suits every processor.
#pragma once

namespace psrun::ps {

#ifdef __x86_64__
// Without fused multiply-add, so that results have the same bits everywhere.
template <typename Work>
[[gnu::target("avx2"), gnu::flatten]] auto compiled_for_avx2(const Work& work) {
  return work();
}
#endif

// Compiles `work`, with all that it calls inline, for each kind of processor, and calls the best.
template <typename Work>
auto with_widest_vectors(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return compiled_for_avx2(work);
#endif
  return work();
}

}  // namespace psrun::ps
