// What a program can ask about its job, outside any graph.
#include <vector>

#include "adjoin/distributed.hpp"
#include "adjoin/session.hpp"
#include "base/fail.hpp"
#include "distributed/world.hpp"

namespace adjoin::distributed {
namespace {

Place place() {
  const World* const world = World::get();
  return world == nullptr ? Place() : world->place();
}

}  // namespace

int rank() { return place().rank; }

int size() { return place().size; }

int local_rank() { return place().local_rank; }

Device local_device(DeviceKind kind) {
  const std::size_t turn = local_rank();
  if (kind == DeviceKind::Cpu) return Device::cpu();
  const DeviceKind wanted = kind == DeviceKind::Auto ? DeviceKind::Cuda : kind;
  std::vector<Device> real;
  std::vector<Device> imitated;
  for (const DeviceInfo& info : devices()) {
    if (info.device.kind == wanted) (info.is_software ? imitated : real).push_back(info.device);
  }
  const std::vector<Device>& choices = real.empty() ? imitated : real;
  if (!choices.empty()) return choices[turn % choices.size()];
  if (kind == DeviceKind::Auto) return Device::cpu();
  fail<DeviceError>("local_device: this machine has no {}", to_string(Device{kind}));
}

void barrier() {
  World* const world = World::get();
  if (world == nullptr) return;
  // No rank hears all announcements until all have been made.
  const Origin origin{"barrier", DType::F32, "[0]"};
  try {
    world->communicate(Announcement::of(origin, "all_reduce of 0 bytes by MPI"), std::nullopt,
                       [](Transport&) {});
  } catch (...) {
    // The other ranks may have met the same error in a run.
    World::count_failed_run();
    throw;
  }
}

}  // namespace adjoin::distributed
