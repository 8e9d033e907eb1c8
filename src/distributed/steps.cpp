#include "distributed/steps.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>

#include "adjoin/extension.hpp"
#include "adjoin/ops.hpp"
#include "backends/cuda/driver.hpp"
#include "base/fail.hpp"
#include "distributed/reductions.hpp"
#include "distributed/world.hpp"
#include "extension/custom_op.hpp"
#include "ops/batching.hpp"
#include "transforms/tracing.hpp"

namespace adjoin::distributed {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;

/// What sets one step apart from the others. Each has a result for each operand.
struct Step {
  std::string_view name;
  /// Whether the first axis of the operand, and that of the result, runs over the ranks.
  bool takes_parts = false;
  bool gives_parts = false;
  /// Whether it takes a bucket of f32 or of f64 operands, rather than one of any dtype.
  bool adds = false;
  void (*move)(Transport& transport, const KernelCall& call);
  Values (*transpose)(const Values& cotangents, const Origin& origin, std::int64_t root);
};

Attributes attributes_of(const Origin& origin, std::int64_t root = 0) {
  return {{"call", origin.call},
          {"dtype", std::string(to_string(origin.dtype))},
          {"shapes", origin.shapes},
          {"name", origin.name},
          {"root", root}};
}

Origin origin_of(const Attributes& attributes) {
  return {attributes.text("call"), parse_dtype(attributes.text("dtype")), attributes.text("shapes"),
          attributes.text("name")};
}

/// The origin of a step that a transform has made, so that it is not taken for the one it is from.
Origin derived(std::string_view what, const Attributes& attributes) {
  Origin origin = origin_of(attributes);
  origin.call = fmt::format("{} of {}", what, origin.call);
  return origin;
}

Types infer(const Step& step, std::span<const TensorType> operands) {
  if (!step.adds && operands.size() != 1) {
    fail<ArgumentError>("{}: expected one operand, got {}", step.name, operands.size());
  }
  Types results(operands.begin(), operands.end());
  for (TensorType& type : results) {
    const bool can_add = type.dtype == DType::F32 || type.dtype == DType::F64;
    if (step.adds && (!can_add || type.dtype != operands[0].dtype)) {
      fail<DTypeError>("{}: expected all f32 or all f64, got {}", step.name, to_string(type));
    }
    if (step.takes_parts && (type.shape.empty() || type.shape.front() != size())) {
      fail<ShapeError>("{}: expected an entry for each of {} ranks, got {}", step.name, size(),
                       to_string(type));
    }
    if (step.gives_parts && !step.takes_parts) type.shape = ops::prepend(size(), type.shape);
  }
  return results;
}

/// A bucket travels whole, since ranks may differ in which of its members they know to be zero.
Values with_zeros(Values values, const Types& types) {
  const Graph graph = transforms::graph_of_cotangents(values);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i]) values[i] = full(graph, types[i].shape, 0, types[i].dtype);
  }
  return values;
}

Values tangents_of(const CustomCall& call, const Values& /*results*/, const Values& tangents) {
  const Origin origin = derived("the tangent", call.attributes);
  return call.op(with_zeros(tangents, call.types),
                 attributes_of(origin, call.attributes.integer("root")));
}

Values transposed(const Step& step, const CustomCall& call, const Values& cotangents) {
  return step.transpose(with_zeros(cotangents, infer(step, call.types)),
                        derived("the transpose", call.attributes), call.attributes.integer("root"));
}

Values batched(const Step& step, const CustomCall& call, const std::vector<bool>& is_batched) {
  Values values = call.operands;
  const auto first = std::find(is_batched.begin(), is_batched.end(), true) - is_batched.begin();
  const std::int64_t members = values[first].extent(0);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_batched[i]) values[i] = ops::repeat_for_batch(values[i], members);
  }
  Origin origin = origin_of(call.attributes);
  origin.shapes += fmt::format(" in a batch of {}", members);
  if (step.takes_parts) values[0] = ops::with_axis_moved(values[0], 1, 0);
  values = call.op(values, attributes_of(origin, call.attributes.integer("root")));
  if (step.gives_parts) values[0] = ops::with_axis_moved(values[0], 0, 1);
  return values;
}

/// For the only rank, every step is a copy.
void copy(const Array& in, const Array& out, const std::optional<GpuQueue>& queue) {
  if (in.size() == 0) return;
  if (!queue) {
    std::memcpy(out.data(), in.data(), in.size_bytes());
    return;
  }
  cuda::check(cuda::driver().copy(out.data(), in.data(), in.size_bytes(),
                                  static_cast<cuda::StreamHandle>(queue->stream)),
              "copy an array");
}

void run(const Step& step, const KernelCall& call, const std::optional<GpuQueue>& queue) {
  World* const world = World::get();
  if (world == nullptr) {
    for (std::size_t i = 0; i < call.operands.size(); ++i) {
      copy(call.operands[i], call.results[i], queue);
    }
    return;
  }
  std::int64_t bytes = 0;
  for (const Array& operand : call.operands) bytes += operand.size_bytes();
  const std::string way =
      fmt::format("{} of {} bytes by {}", step.name, bytes, queue ? "NCCL" : "MPI");
  const auto move = [&](Transport& transport) {
    if (bytes > 0) step.move(transport, call);
  };
  world->communicate(Announcement::of(origin_of(call.attributes), way), queue, std::cref(move));
}

CustomOp define(const Step& step) {
  const auto on_gpu = [step](const CudaCall& call) {
    run(step, call, GpuQueue{call.results[0].device().index, call.stream});
  };
  return CustomOpAccess::make_process_bound(
      {.name = std::string(step.name),
       .infer = [step](std::span<const TensorType> operands,
                       const Attributes&) { return infer(step, operands); },
       .jvp = tangents_of,
       .transpose = std::bind_front(transposed, step),
       .batch = std::bind_front(batched, step),
       .cpu = [step](const CpuCall& call) { run(step, call, std::nullopt); },
       .cuda = on_gpu,
       .may_run_on_host = true,
       .has_effect = true,
       .can_use_cuda = [] { return World::get() == nullptr || has_nccl(); }},
      World::count_failed_run);
}

constexpr Step kAllReduce{
    .name = "all_reduce",
    .adds = true,
    .move = [](Transport& transport,
               const KernelCall& call) { transport.all_reduce(call.operands, call.results); },
    .transpose = [](const Values& cotangents, const Origin& origin,
                    std::int64_t) { return all_reduce_step(cotangents, origin); }};

constexpr Step kAllGather{
    .name = "all_gather",
    .gives_parts = true,
    .move =
        [](Transport& transport, const KernelCall& call) {
          const Array& in = call.operands[0];
          transport.all_gather(in.data(), call.results[0].data(), in.size_bytes());
        },
    .transpose =
        [](const Values& cotangents, const Origin& origin, std::int64_t) {
          return Values{reduce_own_part(cotangents[0], Reduction::Sum, origin)};
        }};

constexpr Step kAllToAll{
    .name = "all_to_all",
    .takes_parts = true,
    .gives_parts = true,
    .move =
        [](Transport& transport, const KernelCall& call) {
          const Array& in = call.operands[0];
          transport.all_to_all(in.data(), call.results[0].data(), in.size_bytes() / size());
        },
    .transpose = [](const Values& cotangents, const Origin& origin,
                    std::int64_t) { return Values{all_to_all_step(cotangents[0], origin)}; }};

constexpr Step kBroadcast{
    .name = "broadcast_from_rank",
    .move =
        [](Transport& transport, const KernelCall& call) {
          const Array& in = call.operands[0];
          transport.broadcast(in.data(), call.results[0].data(), in.size_bytes(),
                              static_cast<int>(call.attributes.integer("root")));
        },
    // Every rank's graph keeps the total in use, so that all take part in further derivatives.
    .transpose =
        [](const Values& cotangents, const Origin& origin, std::int64_t root) {
          const Value total = reduce_everywhere(cotangents, Reduction::Sum, origin)[0];
          return Values{where(full(total.graph(), {}, rank() == root, DType::Bool), total, 0)};
        }};

template <const Step& kStep>
const CustomOp& op_of() {
  static const CustomOp op = define(kStep);
  return op;
}

}  // namespace

Values all_reduce_step(const Values& bucket, const Origin& origin) {
  return op_of<kAllReduce>()(bucket, attributes_of(origin));
}

Value all_gather_step(const Value& x, const Origin& origin) {
  return op_of<kAllGather>()({x}, attributes_of(origin))[0];
}

Value all_to_all_step(const Value& x, const Origin& origin) {
  return op_of<kAllToAll>()({x}, attributes_of(origin))[0];
}

Value broadcast_step(const Value& x, int root, const Origin& origin) {
  return op_of<kBroadcast>()({x}, attributes_of(origin, root))[0];
}

}  // namespace adjoin::distributed
