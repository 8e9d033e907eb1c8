// The public collectives: what they accept, and the arrangement of their operands and results.
#include <algorithm>
#include <map>

#include "adjoin/distributed.hpp"
#include "adjoin/ops.hpp"
#include "distributed/reductions.hpp"
#include "distributed/steps.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"

namespace adjoin::distributed {
namespace {

using std::int64_t;
using Values = std::vector<Value>;

Origin origin_of(std::string call, const Value& x, std::string_view name = {}) {
  return {std::move(call), x.dtype(), to_string(x.shape()), std::string(name)};
}

void require_plain(std::string_view operation, const Value& x) {
  if (!is_quantized(x.dtype())) return;
  ops::reject<DTypeError>(x, "{}: expected a dtype that is not quantised, got {}", operation,
                          to_string(x.type()));
}

std::string_view name_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::Sum: return "sum";
    case Reduction::Mean: return "mean";
    case Reduction::Max: return "max";
    case Reduction::Min: return "min";
  }
  fail<ArgumentError>("expected a Reduction, got {}", static_cast<int>(reduction));
}

/// Throws unless `x` has that reduction, before any step is added: none could be dropped again.
std::string checked_call(std::string_view operation, Reduction reduction, const Value& x) {
  const std::string call = fmt::format("{}({})", operation, name_of(reduction));
  require_plain(call, x);
  if (reduction == Reduction::Sum && x.dtype() == DType::Bool) {
    ops::reject<DTypeError>(x, "{}: expected numbers, got {}", call, to_string(x.type()));
  }
  if ((reduction == Reduction::Max || reduction == Reduction::Min) && is_complex(x.dtype())) {
    ops::reject<DTypeError>(x, "{}: expected real numbers, got {}", call, to_string(x.type()));
  }
  return call;
}

/// Positions of values that travel together.
using Bucket = std::vector<std::size_t>;

std::vector<Bucket> fill_buckets(const Values& values, int64_t bucket_bytes) {
  struct Open {
    std::size_t bucket = 0;
    int64_t room = -1;
  };
  std::vector<Bucket> buckets;
  std::map<DType, Open> by_dtype;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const int64_t bytes = size_bytes(values[i].type());
    if (bytes > bucket_bytes) {
      buckets.push_back({i});
      continue;
    }
    Open& open = by_dtype[values[i].dtype()];
    if (bytes > open.room) {
      open = {buckets.size(), bucket_bytes};
      buckets.emplace_back();
    }
    buckets[open.bucket].push_back(i);
    open.room -= bytes;
  }
  return buckets;
}

/// Replaces the values that are in `bucket`.
void reduce_bucket(Values& values, const Bucket& bucket, Reduction reduction, Origin origin) {
  origin.dtype = values[bucket.front()].dtype();
  Values members;
  for (const std::size_t i : bucket) {
    members.push_back(values[i]);
    origin.shapes += to_string(values[i].shape());
  }
  members = reduce_everywhere(members, reduction, origin);
  for (std::size_t i = 0; i < bucket.size(); ++i) values[bucket[i]] = members[i];
}

}  // namespace

void barrier(const Graph& graph) {
  const Value nothing = full(graph, {0}, 0, DType::F32);
  all_reduce_step({nothing}, origin_of("barrier", nothing));
}

Value all_reduce(const Value& x, Reduction reduction, std::string_view name) {
  return all_reduce_in_buckets({x}, reduction, kDefaultBucketBytes, name)[0];
}

Values all_reduce_in_buckets(const Values& values, Reduction reduction, int64_t bucket_bytes,
                             std::string_view name) {
  if (bucket_bytes < 0) {
    fail<ArgumentError>("all_reduce: expected a bucket size that is not negative, got {}",
                        bucket_bytes);
  }
  Origin origin{.name = std::string(name)};
  for (const Value& value : values) origin.call = checked_call("all_reduce", reduction, value);
  Values results = values;
  for (const Bucket& bucket : fill_buckets(values, bucket_bytes)) {
    reduce_bucket(results, bucket, reduction, origin);
  }
  return results;
}

Value all_gather(const Value& x, const Parts& parts, std::string_view name) {
  require_plain("all_gather", x);
  const int64_t axis =
      ops::resolve_axis("all_gather", x, parts.axis, x.rank() + (parts.tiled ? 0 : 1));
  const Value stacked =
      ops::with_axis_moved(all_gather_step(x, origin_of("all_gather", x, name)), 0, axis);
  return parts.tiled ? ops::with_axes_merged(stacked, axis) : stacked;
}

Value reduce_scatter(const Value& x, Reduction reduction, const Parts& parts,
                     std::string_view name) {
  const std::string call = checked_call("reduce_scatter", reduction, x);
  const int64_t axis = ops::resolve_axis("reduce_scatter", x, parts.axis, x.rank());
  const int64_t extent = x.extent(axis);
  if (parts.tiled ? extent % size() != 0 : extent != size()) {
    ops::reject<ShapeError>(x, "{}: expected axis {} to have {} each of {} ranks, got {}", call,
                            axis, parts.tiled ? "an equal part for" : "an entry for", size(),
                            to_string(x.type()));
  }
  const Value stacked =
      parts.tiled ? reshape(x, ops::replace_axes(x.shape(), axis, 1, {size(), extent / size()}))
                  : x;
  return reduce_own_part(ops::with_axis_moved(stacked, axis, 0), reduction,
                         origin_of(fmt::format("{} along axis {}", call, axis), x, name));
}

Value broadcast(const Value& x, int64_t root, std::string_view name) {
  require_plain("broadcast", x);
  if (root < 0 || root >= size()) {
    ops::reject<ArgumentError>(x, "broadcast: expected a root from 0 to {}, got {}", size() - 1,
                               root);
  }
  return broadcast_step(x, static_cast<int>(root),
                        origin_of(fmt::format("broadcast from rank {}", root), x, name));
}

}  // namespace adjoin::distributed
