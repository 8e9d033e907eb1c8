// Moves host memory of any size. MPI's own reductions do not promise every rank the same bits, so
// the sums are ours: a tree over the ranks, which depends on their number alone.
#pragma once

#include <cstddef>
#include <vector>

#include "distributed/mpi.hpp"
#include "distributed/transport.hpp"

namespace adjoin::distributed {

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(Mpi& mpi) : mpi_(mpi), rank_(mpi.place().rank), size_(mpi.place().size) {}

  void all_reduce(std::span<const Array> in, std::span<const Array> out) override;
  void all_gather(const void* in, void* out, std::int64_t part_bytes) override;
  void all_to_all(const void* in, void* out, std::int64_t part_bytes) override;
  void broadcast(const void* in, void* out, std::int64_t bytes, int root) override;

 private:
  template <class T>
  void add_up(std::span<const Array> in, std::span<const Array> out);
  /// Sends each rank r the part at `in + r * in_stride`, in pieces that MPI can count.
  void trade_in_pairs(const void* in, std::int64_t in_stride, void* out, std::int64_t part_bytes);

  Mpi& mpi_;
  int rank_;
  int size_;
  std::vector<std::byte> scratch_;
};

}  // namespace adjoin::distributed
