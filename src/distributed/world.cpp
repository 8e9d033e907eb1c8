#include "distributed/world.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "base/fail.hpp"
#include "distributed/launcher.hpp"

namespace adjoin::distributed {
namespace {

std::atomic<std::uint64_t> failed_runs = 0;

}  // namespace

World* World::get() {
  static World* const world = join();
  if (world == nullptr) return nullptr;
  // The library of another launcher runs each process as a job of its own.
  static const std::optional<Launcher> launcher = find_launcher();
  if (launcher && world->place_.size < launcher->least_size) {
    fail<DeviceError>(
        "distributed: a launcher started this process ({}), but MPI counts only {} in its job; set "
        "ADJOIN_MPI_LIBRARY to the library of that launcher",
        launcher->evidence, world->place_.size);
  }
  return world;
}

World* World::join() {
  const std::optional<Launcher> launcher = find_launcher();
  const std::optional<Library> library =
      launcher ? open_mpi_library(*launcher) : loaded_mpi_library();
  if (!launcher && !(library && Mpi::was_started(*library))) return nullptr;
  // Never freed, since other threads may use it while the process exits.
  static auto* const world = new World(Mpi::join(library.value()));
  std::atexit([] { world->leave_at_exit(); });
  return world;
}

World::World(std::unique_ptr<Mpi> mpi)
    : mpi_(std::move(mpi)),
      place_(mpi_->place()),
      process_(getpid()),
      announcements_(place_.size),
      host_(*mpi_) {
  mpi_->before_finalizing([this] { say_farewell(); });
}

void World::communicate(const Announcement& announcement, const std::optional<GpuQueue>& queue,
                        const std::function<void(Transport&)>& move) {
  if (getpid() != process_) {
    fail<DeviceError>("distributed: a child that rank {} forked is no rank itself", place_.rank);
  }
  const std::scoped_lock lock(mutex_);
  if (is_out_of_step_) fail<DeviceError>("distributed: an earlier collective failed halfway");
  if (ending_.empty()) {
    mpi_->require_usable_here();
    announce(announcement);
  }
  if (!ending_.empty()) {
    fail<DeviceError>("distributed: cannot run {}: {}", announcement.words.data(), ending_);
  }
  require_agreement(announcements_);
  Transport& transport = queue ? transport_for(*queue) : host_;
  is_out_of_step_ = true;
  move(transport);
  is_out_of_step_ = false;
}

void World::count_failed_run() noexcept { ++failed_runs; }

void World::announce(Announcement announcement) {
  announcement.failed_runs = failed_runs;
  is_out_of_step_ = true;
  host_.all_gather(&announcement, announcements_.data(), sizeof(Announcement));
  is_out_of_step_ = false;
  const auto gone = std::ranges::find_if(announcements_, &Announcement::is_farewell);
  if (gone != announcements_.end()) {
    ending_ = fmt::format("rank {} has left the job", gone - announcements_.begin());
  }
}

Transport& World::transport_for(const GpuQueue& queue) {
  if (!nccl_) {
    nccl_.emplace(*mpi_);
    nccl_gpu_ = queue.gpu;
  }
  if (queue.gpu != nccl_gpu_) {
    is_out_of_step_ = true;
    fail<DeviceError>("distributed: expected all collectives of rank {} on cuda:{}, got cuda:{}",
                      place_.rank, nccl_gpu_, queue.gpu);
  }
  nccl_->use_stream(queue.stream);
  return *nccl_;
}

void World::say_farewell() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || is_out_of_step_ || !ending_.empty()) return;
  try {
    announce(Announcement::farewell());
    ending_ = "the program has finalised MPI";
  } catch (...) {
    is_out_of_step_ = true;
  }
}

// MPI_Finalize waits for all ranks. Where some may never get there, this one exits without it, and
// the launcher ends the job.
void World::leave_at_exit() noexcept {
  if (getpid() != process_) return;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); !lock || is_out_of_step_) return;
  try {
    mpi_->finalize();
  } catch (...) {
    is_out_of_step_ = true;
  }
}

}  // namespace adjoin::distributed
