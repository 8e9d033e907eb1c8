#include "distributed/steps.hpp"

#include <cstring>
#include <optional>
#include <utility>

#include "adjoin/extension.hpp"
#include "adjoin/ops.hpp"
#include "backends/cuda/driver.hpp"
#include "base/fail.hpp"
#include "distributed/reductions.hpp"
#include "distributed/world.hpp"
#include "ops/batching.hpp"

namespace adjoin::distributed {
namespace {

using Values = std::vector<Value>;

/// What sets one step apart from the others.
struct Step {
  std::string_view name;
  /// Whether the first axis of the operand, and that of the result, runs over the ranks.
  bool takes_parts = false;
  bool gives_parts = false;
  bool adds = false;
  void (*move)(Transport& transport, const Array& in, const Array& out,
               const Attributes& attributes);
  Value (*transpose)(const Value& cotangent, const Origin& origin, const Attributes& attributes);
};

Attributes attributes_of(const Origin& origin, std::int64_t root = 0) {
  return {{"call", origin.call},
          {"dtype", std::string(to_string(origin.dtype))},
          {"shapes", origin.shapes},
          {"root", root}};
}

Origin origin_of(const Attributes& attributes) {
  return {attributes.text("call"), parse_dtype(attributes.text("dtype")),
          attributes.text("shapes")};
}

/// The origin of a step that a transform has made, so that it is not taken for the one it is from.
Origin derived(std::string_view what, const Attributes& attributes) {
  Origin origin = origin_of(attributes);
  origin.call = fmt::format("{} of {}", what, origin.call);
  return origin;
}

TensorType result_of(const Step& step, std::span<const TensorType> operands) {
  if (operands.size() != 1) {
    fail<ArgumentError>("{}: expected one operand, got {}", step.name, operands.size());
  }
  TensorType type = operands[0];
  if (step.adds && type.dtype != DType::F32 && type.dtype != DType::F64) {
    fail<DTypeError>("{}: expected f32 or f64, got {}", step.name, to_string(type));
  }
  if (step.takes_parts && (type.shape.empty() || type.shape.front() != size())) {
    fail<ShapeError>("{}: expected an entry for each of {} ranks, got {}", step.name, size(),
                     to_string(type));
  }
  if (step.gives_parts && !step.takes_parts) type.shape = ops::prepend(size(), type.shape);
  return type;
}

Values batched(const Step& step, const CustomCall& call) {
  const Value& x = call.operands[0];
  Origin origin = origin_of(call.attributes);
  origin.shapes += fmt::format(" in a batch of {}", x.extent(0));
  const Value result = call.op({step.takes_parts ? ops::with_axis_moved(x, 1, 0) : x},
                               attributes_of(origin, call.attributes.integer("root")))[0];
  return {step.gives_parts ? ops::with_axis_moved(result, 0, 1) : result};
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
  const Array& in = call.operands[0];
  const Array& out = call.results[0];
  World* const world = World::get();
  if (world == nullptr) {
    copy(in, out, queue);
    return;
  }
  const Origin origin = origin_of(call.attributes);
  const std::string way = fmt::format("{} by {}", step.name, queue ? "NCCL" : "MPI");
  const auto move = [&](Transport& transport) {
    if (in.size() > 0) step.move(transport, in, out, call.attributes);
  };
  world->communicate(Announcement::of(origin.call, origin.dtype, origin.shapes, way), queue,
                     std::cref(move));
}

CustomOp define(const Step& step) {
  const auto infer = [step](std::span<const TensorType> operands, const Attributes&) {
    return std::vector{result_of(step, operands)};
  };
  const auto jvp = [](const CustomCall& call, const Values&, const Values& tangents) {
    return call.op(tangents, attributes_of(derived("the tangent", call.attributes),
                                           call.attributes.integer("root")));
  };
  const auto transpose = [step](const CustomCall& call, const Values& cotangents) {
    return Values{
        step.transpose(cotangents[0], derived("the transpose", call.attributes), call.attributes)};
  };
  const auto on_gpu = [step](const CudaCall& call) {
    run(step, call, GpuQueue{call.results[0].device().index, call.stream});
  };
  return CustomOp({.name = std::string(step.name),
                   .infer = infer,
                   .jvp = jvp,
                   .transpose = transpose,
                   .batch = [step](const CustomCall& call,
                                   const std::vector<bool>&) { return batched(step, call); },
                   .cpu = [step](const CpuCall& call) { run(step, call, std::nullopt); },
                   .cuda = on_gpu,
                   .may_run_on_host = true,
                   .has_effect = true,
                   .can_use_cuda = [] { return World::get() == nullptr || has_nccl(); }});
}

constexpr Step kAllReduce{
    .name = "all_reduce",
    .adds = true,
    .move =
        [](Transport& transport, const Array& in, const Array& out, const Attributes&) {
          transport.all_reduce(in.data(), out.data(), in.size(), in.dtype());
        },
    .transpose = [](const Value& cotangent, const Origin& origin,
                    const Attributes&) { return all_reduce_step(cotangent, origin); }};

constexpr Step kAllGather{
    .name = "all_gather",
    .gives_parts = true,
    .move = [](Transport& transport, const Array& in, const Array& out,
               const Attributes&) { transport.all_gather(in.data(), out.data(), in.size_bytes()); },
    .transpose =
        [](const Value& cotangent, const Origin& origin, const Attributes&) {
          return reduce_own_part(cotangent, Reduction::Sum, origin);
        }};

constexpr Step kAllToAll{
    .name = "all_to_all",
    .takes_parts = true,
    .gives_parts = true,
    .move =
        [](Transport& transport, const Array& in, const Array& out, const Attributes&) {
          transport.all_to_all(in.data(), out.data(), in.size_bytes() / size());
        },
    .transpose = [](const Value& cotangent, const Origin& origin,
                    const Attributes&) { return all_to_all_step(cotangent, origin); }};

constexpr Step kBroadcast{
    .name = "broadcast_from_rank",
    .move =
        [](Transport& transport, const Array& in, const Array& out, const Attributes& given) {
          transport.broadcast(in.data(), out.data(), in.size_bytes(),
                              static_cast<int>(given.integer("root")));
        },
    // Every rank's graph keeps the total in use, so that all take part in further derivatives.
    .transpose =
        [](const Value& cotangent, const Origin& origin, const Attributes& given) {
          const Value is_root =
              full(cotangent.graph(), {}, rank() == given.integer("root"), DType::Bool);
          return where(is_root, reduce_everywhere(cotangent, Reduction::Sum, origin), 0);
        }};

template <const Step& kStep>
Value apply(const Value& x, const Attributes& attributes) {
  static const CustomOp op = define(kStep);
  return op({x}, attributes)[0];
}

}  // namespace

Value all_reduce_step(const Value& x, const Origin& origin) {
  return apply<kAllReduce>(x, attributes_of(origin));
}

Value all_gather_step(const Value& x, const Origin& origin) {
  return apply<kAllGather>(x, attributes_of(origin));
}

Value all_to_all_step(const Value& x, const Origin& origin) {
  return apply<kAllToAll>(x, attributes_of(origin));
}

Value broadcast_step(const Value& x, int root, const Origin& origin) {
  return apply<kBroadcast>(x, attributes_of(origin, root));
}

}  // namespace adjoin::distributed
