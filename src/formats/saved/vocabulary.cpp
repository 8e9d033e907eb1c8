#include "formats/saved/vocabulary.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "extension/custom_op.hpp"
#include "ir/graph.hpp"
#include "linalg/operations.hpp"
#include "nn/composites.hpp"
#include "ops/blocks.hpp"
#include "ops/families.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"
#include "signal/fourier.hpp"
#include "sparse/iterative/warnings.hpp"
#include "sparse/operations.hpp"
#include "transforms/calls.hpp"

namespace adjoin::formats::saved {
namespace {

constexpr std::size_t kAny = Operation::kAny;

// One string a line would make these lists four times as long.
// clang-format off
constexpr std::array kUnary = {
    "abs", "acos", "acosh", "as_bytes", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh",
    "erf", "exp", "expm1", "floor", "gelu", "gelu_tanh", "imag", "log", "log10", "log1p", "log2",
    "logical_not", "negative", "real", "relu", "round", "sigmoid", "sign", "silu", "sin", "sinh",
    "softplus", "sqrt", "stop_gradient", "tan", "tanh"};

constexpr std::array kBinary = {
    "add", "atan2", "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "check_index", "divide", "dot", "equal", "floor_divide", "hypot", "less",
    "less_equal", "logaddexp", "logical_and", "logical_or", "make_complex", "maximum", "minimum",
    "multiply", "multiply_or_zero", "not_equal", "pow", "remainder", "subtract"};
// clang-format on

/// A row of the table. Its attributes are spelled as in `signature_of`.
struct Row {
  std::string_view name;
  std::size_t fewest_operands = 0;
  std::size_t most_operands = 0;
  std::string_view attributes = {};
  Contract contract = nullptr;
};

constexpr std::string_view kLoop =
    "body:graph inputs:integers outputs:integers length:integer reversed:integer "
    "conditional:integer regroup:integer?";
constexpr std::string_view kAttention =
    "scale:real before:integer after:integer has_bias:integer has_mask:integer has_offset:integer";
constexpr std::string_view kAttentionTangent =
    "scale:real before:integer after:integer has_bias:integer has_mask:integer has_offset:integer "
    "varying:integers";

constexpr auto kRows = std::to_array<Row>({
    // Primitives
    {"barrier", 1, kAny},
    {"bitcast", 1, 1, "dtype:dtype"},
    {"broadcast", 1, 1, "shape:integers"},
    {"concat", 1, kAny, "axis:integer"},
    {"constant", 0, 0, "value:tensor"},
    {"convert", 1, 1, "dtype:dtype", check_not_complex},
    {"cumulative_prod", 1, 1, "axis:integer"},
    {"cumulative_sum", 1, 1, "axis:integer"},
    {"gather", 2, 2, "axis:integer"},
    {"iota", 0, 0, "length:integer dtype:dtype", check_not_complex},
    {"merge_runs", 1, 1, "run:integer", check_merge},
    {"pad", 2, 2, "low:integers high:integers interior:integers"},
    {"reduce_max", 1, 1, "axes:integers"},
    {"reduce_min", 1, 1, "axes:integers"},
    {"reduce_sum", 1, 1, "axes:integers"},
    {"reshape", 1, 1, "shape:integers"},
    {"scatter_add", 3, 3, "axis:integer"},
    {"scatter_set", 3, 3, "axis:integer"},
    {"select", 3, 3},
    {"slice", 1, 1, "starts:integers steps:integers shape:integers"},
    {"transpose", 1, 1, "permutation:integers"},
    {"windows", 1, 1, "axis:integer length:integer stride:integer dilation:integer"},

    // Composites
    {"attention", 3, 6, kAttention, check_attention},
    {"attention_gradient", 4, 6, kAttention, check_attention_derivative},
    {"attention_tangent", 4, 9, kAttentionTangent, check_attention_derivative},
    {"dequantize", 1, 1, "format:dtype", check_dequantize},
    {"fft", 1, 1, "axis:integer sign:integer scale:real", check_fourier},
    {"gated_delta_rule", 6, 7, "", check_delta_rule},
    {"irfft", 1, 1, "length:integer scale:real", check_real_signal},
    {"layer_norm", 1, 1, "eps:real", check_norm},
    {"log_softmax", 1, 1, "axis:integer", check_softmax},
    {"logsumexp", 1, 1, "axis:integer", check_softmax},
    {"masked_softmax", 1, 1, "axis:integer", check_softmax},
    {"rfft", 1, 1, "scale:real", check_half_spectrum},
    {"rms_norm", 1, 1, "eps:real", check_norm},
    {"round_to_int8", 1, 2, "", check_round_to_int8},
    {"selective_scan", 6, 7, "has_resets:integer", check_selective_scan},
    {"selective_scan_gradient", 8, 9, "has_resets:integer", check_selective_scan},
    {"selective_scan_tangent", 7, 13, "has_resets:integer varying:integers", check_selective_scan},
    {"softmax", 1, 1, "axis:integer", check_softmax},

    // Operations that hold graphs
    {"checkpoint", 1, kAny, "body:graph is_repeat:integer", check_checkpoint},
    {"cond", 1, kAny, "if_false:graph if_true:graph"},
    {"custom_call", 1, kAny,
     "body:graph arguments:integer id:integer batch_sizes:integers batched:integers rule:graph?",
     check_custom_call},
    {"custom_tangents", 1, kAny, "backward:graph", check_custom_tangents},
    {"linear_solve", 1, kAny,
     "body:graph again:graph transposed:graph multiply:graph is_transposed:integer",
     check_linear_solve},
    {"scan", 1, kAny, kLoop, check_scan},
    {"while_loop", 1, kAny, kLoop, check_while_loop},

    // Dense linear algebra
    {"cholesky", 1, 1, "", check_square},
    {"cofactors", 1, 1, "", check_square},
    {"det", 1, 1, "", check_square},
    {"eigh", 1, 1, "vectors:integer", check_eigh},
    {"expm", 1, 1, "", check_square},
    {"expm_derivative", 2, 2, "", check_square},
    {"lstsq", 2, 2, "rtol:real", check_least_squares},
    {"lu", 1, 1, "", check_matrices},
    {"qr", 1, 1, "vectors:integer", check_qr},
    {"slogdet", 1, 1, "", check_square},
    {"solve_triangular", 2, 2, "is_lower:integer is_transposed:integer has_unit_diagonal:integer",
     check_triangular},
    {"svd", 1, 1, "vectors:integer", check_svd},

    // Sparse matrices
    {"csr_check", 2, 2, "shape:integers", check_pattern_check},
    {"csr_diagonal", 4, 4, "", check_sparse_product},
    {"csr_expand_product", 4, 4, "size:integer", check_expansion},
    {"csr_factorize", 3, 3, "", check_sparse_factorization},
    {"csr_from_triplets", 2, 2, "shape:integers", check_triplets},
    {"csr_matmul", 4, 4, "", check_sparse_product},
    {"csr_sample", 4, 4, "", check_sparse_sample},
    {"csr_solve", 5, 5, "is_transposed:integer", check_sparse_solve},
    {"csr_take", 2, 2, "", check_take},
    {"csr_transpose_pattern", 2, 4, "columns:integer", check_transposition},
    {"incomplete_factors", 3, 3, "operation:text is_cholesky:integer", check_incomplete_factors},
    {"incomplete_solve", 8, 8, "", check_substitution},
    {"jacobi_report", 1, 1, "operation:text rows:integer", check_jacobi_report},
    {"solver_warning", 3, 3, "subject:text", check_solver_warning},
    {"unsupported", 1, 1, "message:text"},
});

std::vector<AttributeRule> parse_attributes(std::string_view text) {
  std::vector<AttributeRule> rules;
  while (!text.empty()) {
    std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    const bool is_optional = word.ends_with('?');
    if (is_optional) word.remove_suffix(1);
    const std::size_t colon = word.find(':');
    rules.push_back(
        {word.substr(0, colon), named(kKindNames, word.substr(colon + 1)).value(), is_optional});
  }
  return rules;
}

ops::OpList definitions() {
  ops::OpList all = {&ir::kConstant, &ops::kAsBytes, &ops::kDequantize, &ops::kRoundToInt8,
                     &sparse::kSolverWarning};
  for (const auto list : {ops::primitives, nn::composites, signal::composites}) {
    std::ranges::copy(list(), std::back_inserter(all));
  }
  for (const auto list :
       {ops::control_composites, transforms::checkpoint_operations, transforms::custom_operations,
        transforms::control_operations, transforms::linear_solve_operations}) {
    std::ranges::copy(list(), std::back_inserter(all));
  }
  for (const auto list :
       {linalg::solve_operations, linalg::determinant_operations, linalg::power_operations,
        linalg::orthogonal_operations, sparse::pattern_operations, sparse::product_operations,
        sparse::assembly_operations, sparse::direct_operations, sparse::preconditioner_operations,
        sparse::solver_operations}) {
    for (const CustomOp& op : list()) all.push_back(&CustomOpAccess::definition_of(op));
  }
  return all;
}

std::vector<Operation> make_operations() {
  std::vector<Operation> all;
  all.reserve(kUnary.size() + kBinary.size() + kRows.size());
  for (const std::string_view name : kUnary) all.push_back({name, 1, 1});
  for (const std::string_view name : kBinary) all.push_back({name, 2, 2});
  for (const Row& row : kRows) {
    all.push_back({row.name, row.fewest_operands, row.most_operands,
                   parse_attributes(row.attributes), row.contract});
  }
  std::ranges::sort(all, {}, &Operation::name);
  for (const ir::OpDef* op : definitions()) {
    const auto found = std::ranges::lower_bound(all, op->name, {}, &Operation::name);
    if (found == all.end() || found->name != op->name) continue;
    // The form with an effect is listed after the one without.
    (found->op == nullptr ? found->op : found->effectful) = op;
  }
  for (const Operation& operation : all) {
    if (operation.op != nullptr) continue;
    fail<InternalError>(
        "internal error, saved programs use an operation named {}, and there is none",
        operation.name);
  }
  return all;
}

}  // namespace

std::span<const Operation> operations() {
  // Never freed, since a thread may load a program while the process exits.
  static const auto* const all = new std::vector<Operation>(make_operations());
  return *all;
}

const Operation* find_operation(std::string_view name) {
  const auto found = std::ranges::lower_bound(operations(), name, {}, &Operation::name);
  return found != operations().end() && found->name == name ? &*found : nullptr;
}

const Operation* find_operation(const ir::OpDef& op) {
  const Operation* const found = find_operation(op.name);
  return found != nullptr && (found->op == &op || found->effectful == &op) ? found : nullptr;
}

std::string signature_of(const Operation& operation) {
  std::string text = fmt::format("{}({}", operation.name, operation.fewest_operands);
  if (operation.most_operands == kAny) {
    text += "..";
  } else if (operation.most_operands != operation.fewest_operands) {
    text += fmt::format("..{}", operation.most_operands);
  }
  text += ")";
  for (const auto& [name, kind, is_optional] : operation.attributes) {
    text += fmt::format(" {}:{}{}", name, name_of(kKindNames, kind), is_optional ? "?" : "");
  }
  return text;
}

}  // namespace adjoin::formats::saved
