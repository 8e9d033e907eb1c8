// Defines an operation outside the library, then differentiates it and maps it over a batch.
//
//   custom_op [DEVICE]
#include <adjoin/adjoin.hpp>
#include <cstdio>
#include <vector>

namespace {

using namespace adjoin;
using Values = std::vector<Value>;

// The operation is y[t] = x[t] + rate * y[t - step] along the last axis, where `step` is 1 or -1.

std::vector<TensorType> infer(std::span<const TensorType> operands, const Attributes& /*unused*/) {
  if (operands.size() != 1 || operands[0].shape.empty() || operands[0].dtype != DType::F64) {
    throw ShapeError("decaying_sum: expected one f64 operand with at least one axis");
  }
  return {operands[0]};
}

void run_on_cpu(const CpuCall& call) {
  const std::span<const double> x = call.operands[0].span<double>();
  const std::span<double> y = call.results[0].mutable_span<double>();
  const std::int64_t length = call.operands[0].shape().back();
  const double rate = call.attributes.real("rate");
  const std::int64_t step = call.attributes.integer("step");
  call.parallel_for(std::ssize(x) / length, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      std::int64_t at = (row * length) + (step > 0 ? 0 : length - 1);
      double total = 0;
      for (std::int64_t count = 0; count < length; ++count, at += step) {
        y[at] = total = x[at] + (rate * total);
      }
    }
  });
}

/// A product with a triangular matrix, which is quadratic but serves devices without a kernel.
Values decompose(const CustomCall& call) {
  const Value& x = call.operands[0];
  const Value times = arange(x.graph(), x.extent(-1), DType::F64);
  const Value delays = (times - expand_dims(times, 1)) * call.attributes.integer("step");
  return {matmul(x, where(delays >= 0, pow(call.attributes.real("rate"), delays), 0.0))};
}

const CustomOp& decaying_sum() {
  static const CustomOp op({
      .name = "decaying_sum",
      .infer = infer,
      .decompose = decompose,
      // The operation is linear, so it is its own derivative, and its transpose runs backwards.
      .jvp = [](const CustomCall& call, const Values& /*results*/,
                const Values& tangents) { return call.op(tangents, call.attributes); },
      .transpose =
          [](const CustomCall& call, const Values& cotangents) {
            return call.op(cotangents, {{"rate", call.attributes.real("rate")},
                                        {"step", -call.attributes.integer("step")}});
          },
      .batch =
          [](const CustomCall& call, const std::vector<bool>& /*is_batched*/) {
            return call.op(call.operands, call.attributes);
          },
      .cpu = run_on_cpu,
  });
  return op;
}

void print(const char* label, const Array& array) {
  std::printf("%s:", label);
  for (const double number : device_put(array, Device::cpu()).to_vector<double>()) {
    std::printf(" %g", number);
  }
  std::printf("\n");
}

void demonstrate(Device device) {
  Graph graph("energy");
  const Value x = graph.input("x", {4}, DType::F64);
  graph.set_outputs({sum(square(decaying_sum()({x}, {{"rate", 0.5}, {"step", 1}})[0]))});

  const Program program = Session(device).compile(vmap(hvp(graph, {x}), {"x"}, 2));
  const std::vector<Array> results =
      program.run({{"x", Array({2, 4}, {1.0, 2.0, 3.0, 4.0, 0.0, -1.0, 0.0, 2.0})},
                   {"tangent_x", Array({4}, {1.0, 0.0, 0.0, -1.0})}});
  print("energy", results[0]);
  print("gradient", results[1]);
  print("curvature", results[3]);
  std::printf("%s", program.explain().c_str());
}

}  // namespace

int main(int count, char** arguments) {
  try {
    demonstrate(Device::parse(count > 1 ? arguments[1] : "cpu"));
  } catch (const Error& error) {
    std::fprintf(stderr, "custom_op: %s\n", error.what());
    return 1;
  }
}
