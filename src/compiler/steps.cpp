#include "compiler/steps.hpp"

#include <algorithm>
#include <utility>

#include "ops/complex.hpp"

namespace adjoin::compiler {

Region region_over_storages(const Step& step) {
  Region region = std::get<Fusion>(step.work).region;
  for (Term& term : region.terms) {
    if (term.kind == Term::Kind::Load) term.number = step.storages[term.number];
  }
  for (Store& store : region.stores) store.buffer = step.storages[store.buffer];
  return region;
}

void StepList::append(Fusion fusion, std::string description) {
  using Space = kernel::Buffer::Space;
  std::vector<int> used;
  fusion.buffers.clear();
  const auto buffer_for = [&](int storage, Space space) {
    const auto buffer = std::find(used.begin(), used.end(), storage) - used.begin();
    if (buffer == used.size()) {
      const TensorType type = ops::stored_type(storages[storage].type);
      used.push_back(storage);
      fusion.buffers.push_back(
          {space, type.dtype, element_count(type.shape), storages[storage].fixed_span});
    }
    return static_cast<int>(buffer);
  };
  for (StridedView& view : fusion.operands) view.buffer = buffer_for(view.buffer, Space::Input);
  for (Term& term : fusion.region.terms) {
    if (term.kind != Term::Kind::Load) continue;
    term.number = buffer_for(static_cast<int>(term.number), Space::Input);
  }
  for (Store& store : fusion.region.stores) store.buffer = buffer_for(store.buffer, Space::Output);
  for (StridedView& view : fusion.results) view.buffer = buffer_for(view.buffer, Space::Output);
  steps.push_back({std::move(fusion), std::move(used), std::move(description)});
}

}  // namespace adjoin::compiler
