// A host function with results, as an operation. Its attribute `function` gets the operands and
// then the results to fill. `results` has each result's dtype, rank and extents in turn.
#include <algorithm>
#include <utility>

#include "adjoin/debug.hpp"
#include "base/fail.hpp"
#include "base/mismatch.hpp"
#include "compiler/external.hpp"
#include "ops/batching.hpp"

namespace adjoin {
namespace {

using Types = std::vector<TensorType>;
using Arrays = std::span<const Array>;

ir::Attributes attributes_of(const ir::HostFunction& function, const Types& results) {
  std::vector<std::int64_t> numbers;
  for (const TensorType& type : results) {
    numbers.insert(numbers.end(), {static_cast<std::int64_t>(type.dtype), std::ssize(type.shape)});
    numbers.insert(numbers.end(), type.shape.begin(), type.shape.end());
  }

  return {{"function", function}, {"results", std::move(numbers)}};
}

Types infer(const ir::OpDef& /*op*/, std::span<const TensorType> /*operands*/,
            const ir::Attributes& attributes) {
  const std::vector<std::int64_t>& numbers = attributes.integers("results");
  Types results;
  for (auto next = numbers.begin(); next != numbers.end(); next += 2 + next[1]) {
    results.push_back({Shape(next + 2, next + 2 + next[1]), static_cast<DType>(next[0])});
  }
  return results;
}

ir::Batched batch(const ir::Call& call, const std::vector<bool>& is_batched, std::int64_t size) {
  const ir::HostFunction each =
      ops::for_each_member(call.attributes.function("function"), is_batched, size);
  Types results = infer(call.op, {}, call.attributes);
  for (TensorType& type : results) type.shape = ops::prepend(size, type.shape);
  return ops::all_batched(ir::apply_all(call.op, call.operands, attributes_of(each, results)));
}

bool runs_anywhere(const ir::OpDef& /*op*/, DeviceKind /*device*/) { return true; }

exec::HostCall host_call(const ir::Node& node, const Types& buffers) {
  return {node.attributes.function("function"), buffers, node.results.size()};
}

constexpr compiler::ExternalOp kPureCallback{
    {.name = "pure_callback", .infer = infer, .is_external = true, .batch = batch},
    runs_anywhere,
    host_call};

void deliver(Arrays returned, Arrays results) {
  if (returned.size() != results.size()) {
    fail<ShapeError>("pure_callback: expected {} result{} from the function, got {}",
                     results.size(), results.size() == 1 ? "" : "s", returned.size());
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Array& array = returned[i];
    if (array.type() != results[i].type()) {
      fail_mismatch(array.type(), results[i].type(),
                    fmt::format("pure_callback: expected {} as result {} of the function, got {}",
                                to_string(results[i].type()), i, to_string(array.type())));
    }
    if (array.device() != Device::cpu()) {
      fail<DeviceError>("pure_callback: expected result {} on the host, got it on {}", i,
                        to_string(array.device()));
    }
    std::copy_n(static_cast<const std::byte*>(array.data()), array.size_bytes(),
                static_cast<std::byte*>(results[i].data()));
  }
}

}  // namespace

std::vector<Value> pure_callback(std::function<std::vector<Array>(Arrays)> function,
                                 const std::vector<TensorType>& results,
                                 const std::vector<Value>& operands) {
  if (!function) fail<ArgumentError>("pure_callback: expected a function, got an empty one");
  if (results.empty()) return {};
  const auto fill = [function = std::move(function), count = operands.size()](Arrays arrays) {
    deliver(function(arrays.first(count)), arrays.subspan(count));
  };
  return ir::apply_all(
      kPureCallback, operands,
      attributes_of(std::make_shared<ir::HostFunction::element_type>(fill), results));
}

}  // namespace adjoin
