// The functions of adjoin/distributed.hpp.
#include "adjoin/distributed.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"

namespace adjoin::python {
namespace {

using distributed::Reduction;
using std::int64_t;

Reduction to_reduction(std::string_view name) {
  if (name == "sum") return Reduction::Sum;
  if (name == "mean") return Reduction::Mean;
  if (name == "max") return Reduction::Max;
  if (name == "min") return Reduction::Min;
  throw ArgumentError("expected the reduction sum, mean, max or min, got " + std::string(name));
}

}  // namespace

void bind_distributed(nb::module_& module) {
  // Each of these may wait for other ranks.
  const nb::call_guard<Unlocked> unlocked;
  module.def("distributed_rank", distributed::rank, unlocked);
  module.def("distributed_size", distributed::size, unlocked);
  module.def("distributed_local_rank", distributed::local_rank, unlocked);
  module.def("distributed_barrier", [] { distributed::barrier(); }, unlocked);
  module.def(
      "distributed_local_device",
      [](const std::string& kind) {
        return to_string(distributed::local_device(Device::parse(kind).kind));
      },
      unlocked);

  module.def("distributed_barrier_in", [](const Graph& graph) { distributed::barrier(graph); });
  module.attr("DEFAULT_BUCKET_BYTES") = distributed::kDefaultBucketBytes;
  module.def("distributed_all_reduce", [](const std::vector<Value>& values, std::string_view op,
                                          int64_t bucket_bytes, std::string_view name) {
    return distributed::all_reduce_in_buckets(values, to_reduction(op), bucket_bytes, name);
  });
  module.def("distributed_all_gather",
             [](const Value& x, int64_t axis, bool tiled, std::string_view name) {
               return distributed::all_gather(x, {axis, tiled}, name);
             });
  module.def("distributed_reduce_scatter", [](const Value& x, std::string_view op, int64_t axis,
                                              bool tiled, std::string_view name) {
    return distributed::reduce_scatter(x, to_reduction(op), {axis, tiled}, name);
  });
  module.def("distributed_broadcast", distributed::broadcast);
}

}  // namespace adjoin::python
