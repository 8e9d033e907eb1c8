// How an elementwise primitive is stated: one row gives its name, the dtypes it accepts, its value
// on one element and its derivative. The arity and the shape rule follow from those.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "adjoin/ops.hpp"
#include "ir/op.hpp"
#include "ops/wide.hpp"

namespace adjoin::ops {

enum class Accepts : std::uint8_t { Bools, Integers, Floats, Numbers };

struct ElementwiseRules {
  decltype(ir::OpDef::jvp) jvp = nullptr;
  decltype(ir::OpDef::transpose) transpose = nullptr;
  bool is_costly = false;
};

/// The one type that all `arity` operands must have.
TensorType elementwise_type(const ir::OpDef& op, std::span<const TensorType> operands,
                            std::size_t arity, Accepts accepts);

/// Applies `op` in the operands' common dtype. On two bools it is the `logical` one instead.
Value apply_or_logical(const ir::OpDef& op, Value (*logical)(const Operand&, const Operand&),
                       const Operand& a, const Operand& b);

/// The jvp rule of a function that is constant between its jumps.
std::vector<Value> zero_jvp(const ir::Call& call, std::span<const Value> results,
                            std::span<const Value> tangents);

/// The shape rule and the evaluation that a function of wide elements implies.
template <Accepts accepted, class Function>
struct Elementwise {
  using Example = std::conditional_t<accepted == Accepts::Integers, std::int64_t, double>;
  static constexpr bool kIsUnary = std::is_invocable_v<Function, Example>;

  template <class Wide>
  static auto compute(Wide first, Wide last) {
    if constexpr (kIsUnary) {
      return Function()(first);
    } else {
      return Function()(first, last);
    }
  }

  static std::vector<TensorType> infer(const ir::OpDef& op, std::span<const TensorType> operands,
                                       const ir::Attributes& /*attributes*/) {
    TensorType type = elementwise_type(op, operands, kIsUnary ? 1 : 2, accepted);
    if (std::is_same_v<decltype(compute(Example(), Example())), bool>) type.dtype = DType::Bool;
    return {type};
  }

  static void evaluate(const ir::OpDef& /*op*/, std::span<const Array> operands,
                       const ir::Attributes& /*attributes*/, std::span<Array> results) {
    const auto evaluate_as = [&]<class Wide>(Wide) {
      std::vector<Wide> elements = widen<Wide>(operands.front());
      const std::vector<Wide> last = widen<Wide>(operands.back());
      for (std::size_t i = 0; i < elements.size(); ++i) {
        elements[i] = static_cast<Wide>(compute(elements[i], last[i]));
      }
      narrow(elements, results[0]);
    };
    if constexpr (accepted == Accepts::Numbers) {
      dispatch_wide(operands[0].dtype(), evaluate_as);
    } else if constexpr (accepted == Accepts::Integers) {
      is_signed_integer(operands[0].dtype()) ? evaluate_as(std::int64_t{})
                                             : evaluate_as(std::uint64_t{});
    } else {
      evaluate_as(double{});
    }
  }
};

/// `function` takes one or two elements of a wide type. If it returns bool, so does the primitive.
template <Accepts accepted, class Function>
constexpr ir::OpDef elementwise(std::string_view name, Function /*function*/,
                                ElementwiseRules rules = {}) {
  return {.name = name,
          .family = ir::Family::Elementwise,
          .infer = Elementwise<accepted, Function>::infer,
          .evaluate = Elementwise<accepted, Function>::evaluate,
          .jvp = rules.jvp,
          .transpose = rules.transpose,
          .is_costly = rules.is_costly};
}

}  // namespace adjoin::ops
