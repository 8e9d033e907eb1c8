// Fits a line to five points by gradient descent: builds a graph, differentiates it and runs it.
//
//   fit_line [DEVICE]
#include <adjoin/adjoin.hpp>
#include <cstdio>
#include <vector>

namespace {

using namespace adjoin;

Graph squared_error(const Array& xs, const Array& ys) {
  Graph graph("squared_error");
  const Value slope = graph.input("slope", {}, DType::F64);
  const Value intercept = graph.input("intercept", {}, DType::F64);
  const Value residuals = (slope * graph.constant(xs)) + intercept - graph.constant(ys);
  graph.set_outputs({mean(square(residuals))});
  return graph;
}

Array scalar(double number) { return Array::full({}, number, DType::F64); }

double number_in(const Array& array) { return device_put(array, Device::cpu()).item<double>(); }

void fit(Device device) {
  const Array xs({5}, {0.0, 1.0, 2.0, 3.0, 4.0});
  const Array ys({5}, {1.1, 2.9, 5.2, 6.8, 9.1});

  // The new graph's outputs are the loss and its two derivatives, scaled by the input `d_output`.
  const Graph with_gradient = grad_with_loss(squared_error(xs, ys), {"slope", "intercept"});
  const Program program = Session(device).compile(with_gradient);

  constexpr double kLearningRate = 0.1;
  double slope = 0;
  double intercept = 0;
  for (int step = 0; step <= 300; ++step) {
    const std::vector<Array> results = program.run(
        {{"slope", scalar(slope)}, {"intercept", scalar(intercept)}, {"d_output", scalar(1)}});
    if (step % 100 == 0) std::printf("step %3d: loss %.6f\n", step, number_in(results[0]));
    slope -= kLearningRate * number_in(results[1]);
    intercept -= kLearningRate * number_in(results[2]);
  }
  std::printf("y = %.6f x + %.6f\n", slope, intercept);
}

}  // namespace

int main(int count, char** arguments) {
  try {
    fit(Device::parse(count > 1 ? arguments[1] : "cpu"));
  } catch (const Error& error) {
    std::fprintf(stderr, "fit_line: %s\n", error.what());
    return 1;
  }
}
