// The time of one call from C++, on so little work that it is all overhead: Rosenbrock's H·v for
// n = 10, as in the workload `call`, into the caller's array.
#include <adjoin/adjoin.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <vector>

int main() {
  namespace aj = adjoin;
  constexpr int kCallsPerRound = 10'000;

  aj::Graph graph;
  const aj::Value x = graph.input("x", {10}, aj::DType::F64);
  const aj::Value head = x[aj::Slice{.stop = -1}];
  const aj::Value tail = x[aj::Slice{.start = 1}];
  graph.set_outputs({sum((100 * square(tail - square(head))) + square(1 - head))});
  aj::Graph product = hvp(graph, {x});
  product.set_outputs({product.outputs().back()});

  const aj::Program program = aj::Session().compile(product);
  const std::vector inputs(2, aj::Array::full({10}, 0.5, aj::DType::F64));
  const std::vector<aj::Array> outputs = program.run_positional(inputs);

  std::array<double, 15> rounds = {};
  for (double& nanoseconds : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCallsPerRound; ++call) program.run_positional_into(inputs, outputs);
    const auto elapsed = std::chrono::steady_clock::now() - start;
    nanoseconds = std::chrono::duration<double, std::nano>(elapsed).count() / kCallsPerRound;
  }
  std::ranges::sort(rounds);
  std::printf("a call from C++: %.0f ns (median; %.0f to %.0f)\n", rounds[rounds.size() / 2],
              rounds.front(), rounds.back());
}
