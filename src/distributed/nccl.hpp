// Moves the memory of NVIDIA GPUs, by work that NCCL queues on a stream.
#pragma once

#include "distributed/mpi.hpp"
#include "distributed/transport.hpp"

namespace adjoin::distributed {

/// Whether NCCL can be opened, and the user has not turned it off.
bool has_nccl();

class NcclTransport final : public Transport {
 public:
  /// Connects the GPU whose context is current to those of the other ranks, which all take part.
  /// The connection lasts as long as the process.
  explicit NcclTransport(Mpi& mpi);

  /// For the calls that follow.
  void use_stream(void* stream) { stream_ = stream; }

  void all_reduce(std::span<const Array> in, std::span<const Array> out) override;
  void all_gather(const void* in, void* out, std::int64_t part_bytes) override;
  void all_to_all(const void* in, void* out, std::int64_t part_bytes) override;
  void broadcast(const void* in, void* out, std::int64_t bytes, int root) override;

 private:
  int size_;
  void* communicator_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace adjoin::distributed
