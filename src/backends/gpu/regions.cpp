// Regions that share their kernel with other work.
#include "backends/gpu/regions.hpp"

#include <algorithm>

#include "backends/gpu/threads.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Region;
using compiler::Term;
using kernel::Index;

/// The most positions of a prologue that one thread takes.
constexpr int64_t kMostPositionsOfThread = 32;

}  // namespace

bool reduces(const Region& region) {
  return std::ranges::count(region.terms, Term::Kind::Reduce, &Term::kind) > 0;
}

void start_loads(const Region& region, compiler::Point& point) {
  for (int number = 0; number < std::ssize(region.terms); ++number) {
    const Term& term = region.terms[number];
    if (term.kind == Term::Kind::Load && term.operands.empty()) point.value(number);
  }
}

std::vector<int> plain_loads(const kernel::Builder& builder, const Region& region, int axis,
                             bool vary) {
  std::vector<int> loads;
  for (int number = 0; number < std::ssize(region.terms); ++number) {
    const Term& term = region.terms[number];
    if (term.kind == Term::Kind::Load && term.operands.empty() &&
        term.index.depends_on(axis) == vary &&
        builder.buffer(static_cast<int>(term.number)).space == kernel::Buffer::Space::Input) {
      loads.push_back(number);
    }
  }
  return loads;
}

bool fits_workgroup(const Region& region, const Target& target) {
  const int64_t positions = element_count(region.extents);
  const int64_t most = target.compiles_slowly ? target.lanes(DType::F32) : kMostPositionsOfThread;
  return positions <= most * kUsualThreads &&
         (!reduces(region) || positions <= region.extents.back() * kUsualThreads);
}

void emit_prologue(kernel::Builder& builder, const compiler::Fusion& fusion, const Index& task,
                   const Index& thread, const Target& target) {
  const Region region = compiler::with_merged_axes(fusion.prologue.value());
  const StoreGuard guard = [&](const compiler::Store& store) {
    return builder.inside(fusion.buffers[store.buffer].is_argument() ? task : 0, 1);
  };
  (reduces(region) ? emit_rows_in_workgroup : emit_elements_in_workgroup)(builder, region, thread,
                                                                          guard, target);
  builder.barrier();
}

}  // namespace adjoin::gpu
