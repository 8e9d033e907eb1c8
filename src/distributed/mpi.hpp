// The few calls that we need of MPI, alike for Open MPI and MPICH. They only move bytes.
#pragma once

#include <functional>
#include <memory>

#include "base/library.hpp"

namespace adjoin::distributed {

struct Place {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
};

/// A communicator of our own over all ranks, so that no message meets one of the host program's.
/// One thread at a time may use it. A failure is a DeviceError.
class Mpi {
 public:
  /// Whether MPI has been initialised in this process.
  static bool was_started(const Library& library);
  /// Initialises MPI unless the host program has. All ranks take part. The result must never be
  /// freed, since MPI calls back into it when it is finalised.
  static std::unique_ptr<Mpi> join(const Library& library);

  virtual ~Mpi() = default;

  virtual Place place() const = 0;
  /// Throws unless MPI's thread level lets this thread make calls.
  virtual void require_usable_here() const = 0;

  /// Has `action`, which must not throw, run at the start of MPI_Finalize, whoever calls that.
  virtual void before_finalizing(std::function<void()> action) = 0;
  /// Does nothing if the host program initialised MPI, or has finalised it.
  virtual void finalize() = 0;

  virtual void all_gather(const void* in, void* out, int part_bytes) = 0;
  virtual void all_to_all(const void* in, void* out, int part_bytes) = 0;
  virtual void broadcast(void* data, int bytes, int root) = 0;
  virtual void send_and_receive(const void* in, int receiver, void* out, int sender, int bytes) = 0;
};

}  // namespace adjoin::distributed
