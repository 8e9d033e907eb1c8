// Runs model.onnx on x.npy and writes y.npy. Fails too if the library's exceptions do not arrive.

#include <adjoin/adjoin.hpp>

int main() {
  const adjoin::Model model = adjoin::load_onnx("model.onnx");
  adjoin::Program program = adjoin::Session(adjoin::Device::cpu()).compile(model.graph());
  program.set_params(model.params());
  adjoin::save_npy("y.npy", program.run({{"x", adjoin::load_npy("x.npy")}}).at(0));

  try {
    adjoin::load_onnx("x.npy");
  } catch (const adjoin::FormatError&) {
    return 0;
  }
  return 1;
}
