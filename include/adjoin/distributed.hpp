// Operations across the processes of one job, its ranks: see docs/distributed.md.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "adjoin/device.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::distributed {

// The first call of any function here joins the job, and waits for the other ranks to do so.
// Without a launcher the process is the only rank. Under one, with no usable MPI library, each
// function throws DeviceError.

/// This process's number, from 0 up to `size()`.
ADJOIN_API int rank();
ADJOIN_API int size();
/// This process's number among the ranks on its machine.
ADJOIN_API int local_rank();
/// This rank's device: the ranks on a machine take its devices of that kind in turn. `Auto` picks
/// CUDA, or else the CPU. Throws DeviceError if there is none.
ADJOIN_API Device local_device(DeviceKind kind = DeviceKind::Auto);

/// Returns once every rank has called it.
ADJOIN_API void barrier();
/// The same, in each run of `graph`.
ADJOIN_API void barrier(const Graph& graph);

// Collectives. Every rank must run the same ones in the same order, on operands of one type, or the
// run throws on all of them. They are effects, so none is merged or dropped. A gradient is that of
// the sum of all ranks' losses. The ranks also compare each one's `name`, which tells apart calls
// that look alike.

/// A sum keeps the dtype, and refuses bools. A mean of integers is a float.
enum class Reduction : std::uint8_t { Sum, Mean, Max, Min };

/// Combines the ranks' `x`, element by element. Every rank gets the same bits.
ADJOIN_API Value all_reduce(const Value& x, Reduction reduction = Reduction::Sum,
                            std::string_view name = {});

inline constexpr std::int64_t kDefaultBucketBytes = std::int64_t{32} << 20;

/// `all_reduce` of each of `values`, in few messages. Those of one dtype fill buckets of up to
/// `bucket_bytes` in order, and a larger value travels alone.
ADJOIN_API std::vector<Value> all_reduce_in_buckets(const std::vector<Value>& values,
                                                    Reduction reduction = Reduction::Sum,
                                                    std::int64_t bucket_bytes = kDefaultBucketBytes,
                                                    std::string_view name = {});

/// Where an array has a part for each rank.
struct Parts {
  std::int64_t axis = 0;
  /// Whether the parts lie end to end along `axis`. Otherwise it has an entry for each rank, and
  /// the parts lack it.
  bool tiled = false;
};

/// The ranks' `x`, in order.
ADJOIN_API Value all_gather(const Value& x, const Parts& parts = {}, std::string_view name = {});
/// This rank's part of `all_reduce(x, reduction)`. With a sum, it is the transpose of `all_gather`.
ADJOIN_API Value reduce_scatter(const Value& x, Reduction reduction = Reduction::Sum,
                                const Parts& parts = {}, std::string_view name = {});
/// The `x` of rank `root`.
ADJOIN_API Value broadcast(const Value& x, std::int64_t root = 0, std::string_view name = {});

}  // namespace adjoin::distributed
