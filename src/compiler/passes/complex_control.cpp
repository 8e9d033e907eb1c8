#include "compiler/passes/complex_control.hpp"

#include <algorithm>

#include "base/dtype_info.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using transforms::Role;
using Values = std::vector<Value>;
using Types = std::span<const TensorType>;

Values separated(std::span<const Value> values) {
  Values reals;
  for (const Value& value : values) {
    if (is_complex(value.dtype())) {
      const ops::Parts parts = ops::parts_of(value);
      reals.insert(reals.end(), {parts.real, parts.imag});
    } else {
      reals.push_back(value);
    }
  }
  return reals;
}

/// The inverse of `separated`, for values of these types.
Values joined(const Values& reals, Types types) {
  Values values;
  auto next = reals.begin();
  for (const TensorType& type : types) {
    const Value& first = *next++;
    values.push_back(is_complex(type.dtype) ? ops::from_parts({first, *next++}) : first);
  }
  return values;
}

std::vector<Role> separated(const std::vector<Role>& roles, const Values& values) {
  std::vector<Role> result;
  for (std::size_t i = 0; i < roles.size(); ++i) {
    result.insert(result.end(), is_complex(values[i].dtype()) ? 2 : 1, roles[i]);
  }
  return result;
}

/// The complex values inside are left for the body's own passes.
Graph separated(const Graph& body) {
  Graph target(body.name());
  const std::vector<TensorType> types = ops::types_of(body.inputs());
  for (const TensorType& type : types) {
    transforms::add_body_input(target, {type.shape, part_dtype(type.dtype)});
    if (is_complex(type.dtype)) transforms::add_body_input(target, target.inputs().back().type());
  }
  target.set_outputs(separated(ir::replay(target, body, joined(target.inputs(), types), {})));
  return target;
}

}  // namespace

ir::Replacement control_in_parts(const Graph& target, const ir::Call& call, Types results) {
  if (std::ranges::none_of(call.operands, is_complex, &Value::dtype) &&
      std::ranges::none_of(results, is_complex, &TensorType::dtype)) {
    return std::nullopt;
  }
  const Values operands = separated(call.operands);
  if (transforms::is_cond(call.op)) {
    transforms::Branches branches = transforms::branches_of(call.attributes);
    for (Graph& branch : branches) branch = separated(branch);
    return joined(transforms::apply_cond(target, branches, operands), results);
  }
  const auto loop = transforms::Loop::of(call.attributes);
  const transforms::Loop real_loop =
      loop.with(separated(loop.body), separated(loop.inputs, loop.body.inputs()),
                separated(loop.outputs, loop.body.outputs()));
  return joined(transforms::apply_loop(target, real_loop, operands), results);
}

}  // namespace adjoin::compiler
