// Saved programs. tests/python has the fixture, malformed files and the packages' operations.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/array_access.hpp"
#include "base/dtype_info.hpp"
#include "base/files.hpp"
#include "formats/saved/file.hpp"
#include "formats/saved/vocabulary.hpp"
#include "ir/rewrite.hpp"
#include "nn/composites.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "signal/fourier.hpp"
#include "support/devices.hpp"
#include "support/op_cases.hpp"
#include "support/random_graph.hpp"

namespace adjoin::test {
namespace {

namespace saved = formats::saved;

using Bytes = std::vector<std::byte>;
using Values = std::vector<Value>;

/// Files that users have depend on each line. Add lines, and never change or remove one.
constexpr std::string_view kOperations = R"(
abs(1)
acos(1)
acosh(1)
add(2)
as_bytes(1)
asin(1)
asinh(1)
atan(1)
atan2(2)
atanh(1)
attention(3..6) scale:real before:integer after:integer has_bias:integer has_mask:integer has_offset:integer
attention_gradient(4..6) scale:real before:integer after:integer has_bias:integer has_mask:integer has_offset:integer
attention_tangent(4..9) scale:real before:integer after:integer has_bias:integer has_mask:integer has_offset:integer varying:integers
barrier(1..)
bitcast(1) dtype:dtype
bitwise_and(2)
bitwise_left_shift(2)
bitwise_or(2)
bitwise_right_shift(2)
bitwise_xor(2)
broadcast(1) shape:integers
ceil(1)
check_index(2)
checkpoint(1..) body:graph is_repeat:integer
cholesky(1)
cofactors(1)
concat(1..) axis:integer
cond(1..) if_false:graph if_true:graph
constant(0) value:tensor
convert(1) dtype:dtype
cos(1)
cosh(1)
csr_check(2) shape:integers
csr_diagonal(4)
csr_expand_product(4) size:integer
csr_factorize(3)
csr_from_triplets(2) shape:integers
csr_matmul(4)
csr_sample(4)
csr_solve(5) is_transposed:integer
csr_take(2)
csr_transpose_pattern(2..4) columns:integer
cumulative_prod(1) axis:integer
cumulative_sum(1) axis:integer
custom_call(1..) body:graph arguments:integer id:integer batch_sizes:integers batched:integers rule:graph?
custom_tangents(1..) backward:graph
dequantize(1) format:dtype
det(1)
divide(2)
dot(2)
eigh(1) vectors:integer
equal(2)
erf(1)
exp(1)
expm(1)
expm1(1)
expm_derivative(2)
fft(1) axis:integer sign:integer scale:real
floor(1)
floor_divide(2)
gated_delta_rule(6..7)
gather(2) axis:integer
gelu(1)
gelu_tanh(1)
hypot(2)
imag(1)
incomplete_factors(3) operation:text is_cholesky:integer
incomplete_solve(8)
iota(0) length:integer dtype:dtype
irfft(1) length:integer scale:real
jacobi_report(1) operation:text rows:integer
layer_norm(1) eps:real
less(2)
less_equal(2)
linear_solve(1..) body:graph again:graph transposed:graph multiply:graph is_transposed:integer
log(1)
log10(1)
log1p(1)
log2(1)
log_softmax(1) axis:integer
logaddexp(2)
logical_and(2)
logical_not(1)
logical_or(2)
logsumexp(1) axis:integer
lstsq(2) rtol:real
lu(1)
make_complex(2)
masked_softmax(1) axis:integer
maximum(2)
merge_runs(1) run:integer
minimum(2)
multiply(2)
multiply_or_zero(2)
negative(1)
not_equal(2)
pad(2) low:integers high:integers interior:integers
pow(2)
qr(1) vectors:integer
real(1)
reduce_max(1) axes:integers
reduce_min(1) axes:integers
reduce_sum(1) axes:integers
relu(1)
remainder(2)
reshape(1) shape:integers
rfft(1) scale:real
rms_norm(1) eps:real
round(1)
round_to_int8(1..2)
scan(1..) body:graph inputs:integers outputs:integers length:integer reversed:integer conditional:integer regroup:integer?
scatter_add(3) axis:integer
scatter_set(3) axis:integer
select(3)
selective_scan(6..7) has_resets:integer
selective_scan_gradient(8..9) has_resets:integer
selective_scan_tangent(7..13) has_resets:integer varying:integers
sigmoid(1)
sign(1)
silu(1)
sin(1)
sinh(1)
slice(1) starts:integers steps:integers shape:integers
slogdet(1)
softmax(1) axis:integer
softplus(1)
solve_triangular(2) is_lower:integer is_transposed:integer has_unit_diagonal:integer
solver_warning(3) subject:text
sqrt(1)
stop_gradient(1)
subtract(2)
svd(1) vectors:integer
tan(1)
tanh(1)
transpose(1) permutation:integers
unsupported(1) message:text
while_loop(1..) body:graph inputs:integers outputs:integers length:integer reversed:integer conditional:integer regroup:integer?
windows(1) axis:integer length:integer stride:integer dilation:integer
)";

constexpr std::array kQuantized = {DType::Q8_0, DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1,
                                   DType::Q2_K, DType::Q3_K, DType::Q4_K, DType::Q5_K, DType::Q6_K};

TEST(SavedVocabulary, OperationsAreAsPinned) {
  std::string listed = "\n";
  for (const saved::Operation& operation : saved::operations()) {
    listed += saved::signature_of(operation) + "\n";
  }
  EXPECT_EQ(listed, kOperations);
}

TEST(SavedVocabulary, OtherNamesAreAsPinned) {
  std::string listed;
  const auto add = [&](std::string_view name) { listed.append(name).append(" "); };
  for (const DTypeInfo& info : all_dtypes()) add(to_string(info.dtype));
  for (const DType dtype : kQuantized) add(to_string(dtype));
  for (const auto each : {Precision::F32, Precision::F16, Precision::BF16}) add(to_string(each));
  for (const auto& [value, name] : saved::kKindNames) add(name);
  for (const auto& [value, name] : saved::kPrecisionClassNames) add(name);
  for (const auto& [value, name] : saved::kRoutingNames) add(name);
  EXPECT_EQ(listed,
            "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 q8_0 q4_0 q4_1 q5_0 q5_1 "
            "q2_k q3_k q4_k q5_k q6_k f32 f16 bf16 integer real integers text dtype tensor graph "
            "texts general product reduction normalization measured oscillation wide cooperative ");
}

TEST(SavedVocabulary, HasEveryPrimitiveAndComposite) {
  for (const auto table : {ops::primitives(), nn::composites(), signal::composites()}) {
    for (const ir::OpDef* op : table) {
      EXPECT_EQ(saved::find_operation(*op) == nullptr, op == &ops::kCallback) << op->name;
    }
  }
}

class SavedPrograms : public testing::Test {
 protected:
  void TearDown() override { std::remove(path_.c_str()); }

  Bytes saved_bytes(const SavedProgram& program) const {
    save_program(path_, program);
    const InputFile file(path_);
    Bytes bytes(file.size());
    file.read(0, file.size(), bytes.data());
    std::remove(path_.c_str());  // To replace a file is to wait for the disk.
    return bytes;
  }

  /// The graph comes back with the same meaning, and saving that changes nothing more.
  void expect_round_trip(const Graph& graph, const std::vector<Array>& arguments) const {
    const Bytes bytes = saved_bytes({graph});
    const SavedProgram read = read_program(bytes);
    EXPECT_TRUE(all_close(ops::evaluate(read.graph, arguments), ops::evaluate(graph, arguments)));
    const Bytes again = saved_bytes(read);
    EXPECT_TRUE(saved_bytes(read_program(again)) == again);
  }

  const std::string path_ = testing::TempDir() + std::to_string(getpid()) + ".adjoin";
};

TEST_F(SavedPrograms, HoldEveryOperationAndItsTransforms) {
  for (const OpCase& each : op_cases()) {
    for (const DType dtype : {DType::F64, DType::F16, DType::I32, DType::Bool, DType::C64}) {
      SCOPED_TRACE(std::string(each.name) + " of " + std::string(to_string(dtype)));
      Example example;
      example.dtype = dtype;
      try {
        example.graph.set_outputs(each.apply(example));
      } catch (const DTypeError&) {
        continue;
      }
      if (each.name == ops::kCallback.name) {
        EXPECT_THROW(save_program(path_, {example.graph}), UnsupportedError);
        continue;
      }
      if (is_complex(dtype)) {  // The evaluator has no complex numbers.
        EXPECT_EQ(count_ops(read_program(saved_bytes({example.graph})).graph, each.name),
                  count_ops(example.graph, each.name));
        continue;
      }
      expect_round_trip(example.graph, example.arguments);

      std::vector<Variable> floats;
      for (const Value& input : example.graph.inputs()) {
        if (input.dtype() == DType::F64) floats.emplace_back(std::string(input.name()));
      }
      if (floats.empty()) continue;
      const Graph derived = vmap(jvp(example.graph, floats), {floats[0]}, 2);
      EXPECT_EQ(read_program(saved_bytes({derived})).graph.outputs().size(),
                derived.outputs().size());
    }
  }
}

TEST_F(SavedPrograms, HoldRandomGraphs) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const auto [graph, arguments] = random_graph(seed);
    expect_round_trip(graph, arguments);
  }
}

TEST_F(SavedPrograms, KeepTagsOptionsAndNames) {
  Graph graph("tagged");
  const Value x = graph.input("x", {2, 3});
  const Value w = graph.param("w", {3, 3});
  const Value tied = graph.param("tied", {3, 3});
  graph.set_source("first");
  const Value y = pin_f32(matmul(x, w));
  graph.set_source("dead");
  const Value unused = sin(y);
  graph.set_source("");
  graph.set_outputs(ir::decompose({nn::kSoftmax, Values{matmul(y, tied)}, {{"axis", int64_t{1}}}}));

  const Array weight = Random(1).array({3, 3});
  const CompileOptions options{
      .optimize = false,
      .donate = {"x"},
      .check_finite = true,
      .precision = Precision::BF16,
      .policy =
          {{Precision::F16, Precision::F32, Precision::BF16, Precision::F32, {"dead", "first"}}},
      .matmul_routing = MatmulRouting::Wide,
      .oscillation_threshold = 0.5,
      .allow_large_n = true,
      .auto_widen = false,
      .dynamic_axes = {{"x", {0}}}};
  save_program(path_, {graph, {{"w", weight}, {"tied", weight}}, options, {"p"}});
  const SavedProgram read = read_program(path_);

  EXPECT_EQ(to_string(read.graph), to_string(ir::rewrite(graph, nullptr)));
  EXPECT_EQ(read.params.at("w").data(), read.params.at("tied").data());
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(read.params.at("w").data()) % 64, 0);
  const CompileOptions& kept = read.options;
  EXPECT_TRUE(!kept.optimize && kept.check_finite && kept.allow_large_n && !kept.auto_widen);
  EXPECT_TRUE(kept.donate == options.donate && kept.dynamic_axes == options.dynamic_axes);
  EXPECT_TRUE(kept.matmul_routing == MatmulRouting::Wide && kept.oscillation_threshold == 0.5);
  const PrecisionPolicy policy = kept.policy.value();
  EXPECT_TRUE(kept.precision == Precision::BF16 && policy.products == Precision::F16 &&
              policy.attention == Precision::F32 && policy.embeddings == Precision::BF16 &&
              policy.intermediates == Precision::F32);
  EXPECT_EQ(policy.pinned, std::vector<std::string>{"first"});
  EXPECT_EQ(load_program(path_).output_names(), std::vector<std::string>{"p"});

  EXPECT_THROW(save_program(path_, {graph, {{"x", weight}}}), BindingError);
  EXPECT_THROW(save_program(path_, {graph, {{"w", Array::empty({2})}}}), ShapeError);
  EXPECT_THROW(save_program(path_, {graph, {}, {.policy = {{.pinned = {"none"}}}}}), ArgumentError);
  EXPECT_TRUE(is_saved_program(path_));
}

Graph with_rules_and_loops() {
  // The rule calls its own function, and gives 3 x² a factor of 10 to show that it was used.
  std::optional<Function> cube;
  cube = custom_jvp([](const Values& x) { return Values{x[0] * x[0] * x[0]}; },
                    [&](const Values& both) {
                      const Value y = cube.value()({both[0]})[0];
                      return Values{y, 30 * y / both[0] * both[1]};
                    });
  const Function halved =
      custom_vjp([](const Values& x) { return x; }, [](const Values& x) { return x; },
                 [](const Values& shares) { return Values{shares[0] / 2}; });
  Graph graph;
  const Value x = graph.input("x", {}, DType::F64);
  const Value doubled =
      fori_loop(0, 3, [](const Value&, const Values& c) { return Values{c[0] * 2}; }, {x})[0];
  graph.set_outputs({checkpoint(cube.value())({x})[0] + halved({doubled})[0]});
  return graph;
}

TEST_F(SavedPrograms, CanBeTransformedAfterLoading) {
  const Graph graph = read_program(saved_bytes({with_rules_and_loops()})).graph;
  const auto slope = [&](const Values& x) { return x[0].graph().call(graph, x); };
  const Graph derivatives = trace(
      [&](const Values& x) {
        return Values{grad(Function(slope))(x)[0], grad(grad(Function(slope)))(x)[0]};
      },
      {{{}, DType::F64}});
  const std::vector<Array> results = ops::evaluate(derivatives, {{array_of({}, {2}, DType::F64)}});
  EXPECT_TRUE(has_values(results[0], {(30 * 4) + 4}));
  EXPECT_TRUE(has_values(results[1], {30 * 29 * 2}));
}

TEST_F(SavedPrograms, HoldALongChainButNoDeepNest) {
  Graph graph;
  Value x = graph.input("x", {});
  Function nested = [](const Values& y) { return y; };
  for (int depth = 0; depth < 32; ++depth) nested = checkpoint(nested);
  graph.set_outputs(nested({x}));
  EXPECT_THROW(save_program(path_, {graph}), UnsupportedError);

  for (int i = 0; i < 100'000; ++i) x = sin(x);
  graph.set_outputs({x});
  EXPECT_EQ(ir::node_count(read_program(saved_bytes({graph})).graph), 100'001);
}

TEST_F(SavedPrograms, AnyChangedByteGivesAnErrorOrASoundGraph) {
  const Bytes original = saved_bytes({with_rules_and_loops()});
  int refused = 0;
  for (std::size_t at = 0; at < original.size(); ++at) {
    for (const int flipped : {0x01, 0x02, 0x80}) {
      Bytes bytes = original;
      bytes[at] ^= static_cast<std::byte>(flipped);
      formats::Source source(bytes);
      try {
        verify(saved::read_file(source, {}, saved::Checksum::Ignore).graph);
      } catch (const FormatError&) {
        ++refused;
      } catch (const UnsupportedError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, std::ssize(original));
}

class SavedWeights : public DeviceTest {
 protected:
  void TearDown() override { std::remove(path_.c_str()); }

  /// What a file has for `weight`, as parameter `w` of a program that applies `function`.
  Array saved_weight(const Array& weight, Value (*function)(const Value& x, const Value& w),
                     Precision precision, bool may_be_kept = false) const {
    Graph graph;
    const Value x = graph.input("x", {5, weight.shape().back()});
    graph.set_outputs({function(x, graph.param("w", weight.shape(), weight.dtype()))});
    Program program = session().compile(graph, {.precision = precision});
    std::optional<Array> given = Array::copy(weight.type(), bytes_of(weight));
    const auto watcher = ArrayAccess::watch(*given);
    program.set_param("w", *given);
    given.reset();
    EXPECT_TRUE(may_be_kept || watcher.expired()) << "the program keeps a second copy";

    program.save(path_);
    const NamedArrays inputs = {{"x", Random(2).array(x.shape())}};
    EXPECT_TRUE(all_close(load_program(path_, session()).run(inputs), program.run(inputs)));
    return read_program(path_).params.at("w");
  }

  static std::span<const std::byte> bytes_of(const Array& array) {
    return {static_cast<const std::byte*>(array.data()),
            static_cast<std::size_t>(array.size_bytes())};
  }

  const std::string path_ = testing::TempDir() + std::to_string(getpid()) + ".adjoin";
};

Value linear(const Value& x, const Value& w) { return matmul(x, matrix_transpose(w)); }

TEST_P(SavedWeights, ComeBackFromTheirPackedForms) {
  const Array weight = Random(1).array({37, 256});
  EXPECT_TRUE(all_close(saved_weight(weight, linear, Precision::F32), weight));
  EXPECT_TRUE(all_close(saved_weight(weight, linear, Precision::F16), weight, {0x1p-11, 0x1p-24}));

  const auto decoded = [](const Value& x, const Value& w) { return linear(x, dequantize(w)); };
  for (const DType dtype : std::span(kQuantized).first(device() == Device::cpu() ? 10 : 2)) {
    SCOPED_TRACE(to_string(dtype));
    const Array blocks = quantize(weight, dtype);
    const Array back = saved_weight(blocks, decoded, Precision::F32);
    EXPECT_TRUE(std::ranges::equal(bytes_of(back), bytes_of(blocks)));
  }
}

TEST_P(SavedWeights, AreKeptWhereNoFormHoldsThem) {
  const Array weight = Random(1).array({37, 32});
  const auto squared = [](const Value& x, const Value& w) { return linear(x, w * w); };
  const auto partial = [](const Value& x, const Value& w) { return linear(x, w[{.stop = 20}]); };
  const auto twice = [](const Value& x, const Value& w) { return linear(x, w) + sum(w); };
  const auto unused = [](const Value& x, const Value& /*w*/) { return -x; };
  for (const auto function : {+squared, +partial, +unused}) {
    EXPECT_TRUE(all_close(saved_weight(weight, function, Precision::F32, true), weight));
  }
  // The halves would not give the same sum.
  EXPECT_TRUE(all_close(saved_weight(weight, twice, Precision::F16, true), weight));
}

ADJOIN_TEST_ON_DEVICES(SavedWeights);

}  // namespace
}  // namespace adjoin::test
