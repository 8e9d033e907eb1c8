// This process's part in its job, from joining it to leaving.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "distributed/announcement.hpp"
#include "distributed/mpi_transport.hpp"
#include "distributed/nccl.hpp"

namespace adjoin::distributed {

/// A CUDA stream, whose GPU's context is current.
struct GpuQueue {
  int gpu = 0;
  void* stream = nullptr;
};

class World {
 public:
  /// Joins the job on first use. Null if there is none, so that this process is the only rank.
  /// Throws DeviceError.
  static World* get();

  const Place& place() const { return place_; }

  /// Once all ranks have announced the same, calls `move` with the transport for `queue`, or
  /// without one for the host. Threads take turns.
  void communicate(const Announcement& announcement, const std::optional<GpuQueue>& queue,
                   const std::function<void(Transport&)>& move);

  /// From now on this rank's announcements agree only with those of ranks that have failed as
  /// often.
  static void count_failed_run() noexcept;

 private:
  static World* join();
  explicit World(std::unique_ptr<Mpi> mpi);

  void announce(Announcement announcement);
  Transport& transport_for(const GpuQueue& queue);
  /// So that a rank which waits for this one gets an error.
  void say_farewell() noexcept;
  void leave_at_exit() noexcept;

  const std::unique_ptr<Mpi> mpi_;
  const Place place_;
  const pid_t process_;

  std::mutex mutex_;
  std::vector<Announcement> announcements_;
  MpiTransport host_;
  std::optional<NcclTransport> nccl_;
  int nccl_gpu_ = 0;
  /// Why nothing more can be sent. Empty until then.
  std::string ending_;
  /// Whether an error cut a transfer short, so that other ranks may still be within it.
  bool is_out_of_step_ = false;
};

}  // namespace adjoin::distributed
