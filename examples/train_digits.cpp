// Trains a classifier on the handwritten digits that save_digits.py saves. Sampling a batch, both
// passes and the update are one program, which changes the weights in place.
//
//   train_digits FOLDER [DEVICE]
#include <adjoin/adjoin.hpp>
#include <cmath>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

namespace {

using namespace adjoin;
using Values = std::vector<Value>;

constexpr std::int64_t kPixels = 64;
constexpr std::int64_t kHidden = 128;
constexpr std::int64_t kClasses = 10;
constexpr std::int64_t kBatch = 64;
constexpr int kSteps = 1000;

struct Digits {
  Array images;
  Array labels;
};

Values initial_params(const Value& key) {
  Values params;
  for (const Shape& shape : {Shape{kPixels, kHidden}, Shape{kHidden, kClasses}}) {
    const double deviation = std::sqrt(2.0 / static_cast<double>(shape[0]));
    params.push_back(random::normal(random::fold_in(key, params.size()), shape) * deviation);
    params.push_back(full(key.graph(), {shape[1]}, 0));
  }
  return params;
}

Value logits(const Values& params, const Value& images) {
  const Value hidden = nn::relu(matmul(reshape(images, {-1, kPixels}), params[0]) + params[1]);
  return matmul(hidden, params[2]) + params[3];
}

/// An input like each of `arrays`, named `prefix` and a number.
Values inputs_like(Graph graph, const std::string& prefix, const std::vector<Array>& arrays) {
  Values inputs;
  for (const Array& array : arrays) {
    inputs.push_back(
        graph.input(prefix + std::to_string(inputs.size()), array.shape(), array.dtype()));
  }
  return inputs;
}

/// The first four fifths of the digits are for training, and the rest for testing.
std::int64_t seen_count(const Digits& digits) { return digits.labels.size() * 4 / 5; }

/// From the parameters and the optimiser's state to the next ones, and the loss.
Graph training_step(const Digits& digits, const optim::Optimizer& optimizer,
                    const std::vector<Array>& first_params) {
  Graph graph("training_step");
  const Values params = inputs_like(graph, "param", first_params);
  const Values state = inputs_like(graph, "state", optimizer.init(first_params));
  const Value key = random::fold_in(graph.constant(random::key(1)), state[0]);
  const Value rows = random::randint(key, {kBatch}, 0, seen_count(digits));

  const auto loss = [&](const Values& at) {
    return nn::cross_entropy(logits(at, take(graph.constant(digits.images), rows)),
                             take(graph.constant(digits.labels), rows));
  };
  const Values results = value_and_grad(loss, {.argnums = {0, 1, 2, 3}})(params);
  const optim::Update update =
      optimizer.update({results.begin() + 1, results.end()}, state, params);

  Values outputs = optim::apply_updates(params, update.updates);
  outputs.insert(outputs.end(), update.state.begin(), update.state.end());
  outputs.push_back(results[0]);
  graph.set_outputs(outputs);
  return graph;
}

float number_in(const Array& array) { return device_put(array, Device::cpu()).item<float>(); }

void show_progress(int step, float loss) {
  constexpr int kWidth = 40;
  const std::string done(step * kWidth / kSteps, '#');
  std::fprintf(stderr, "\r[%-*s] %d/%d, loss %.4f%s", kWidth, done.c_str(), step, kSteps, loss,
               step == kSteps ? "\n" : "");
}

std::vector<Array> train(const Session& session, const Digits& digits) {
  Graph start("initial_params");
  start.set_outputs(initial_params(start.constant(random::key(0))));
  std::vector<Array> carried = session.compile(start).run();
  const std::size_t param_count = carried.size();

  const optim::Optimizer optimizer = optim::adamw(optim::cosine_decay_schedule(0.01, kSteps));
  const Graph graph = training_step(digits, optimizer, carried);
  CompileOptions options;
  for (const Value& input : graph.inputs()) options.donate.emplace_back(input.name());
  const Program program = session.compile(graph, options);

  for (Array& array : optimizer.init(carried)) carried.push_back(std::move(array));
  for (int step = 1; step <= kSteps; ++step) {
    carried = program.run_positional(carried);
    if (step % 20 == 0) show_progress(step, number_in(carried.back()));
    carried.pop_back();
  }
  carried.resize(param_count);
  return carried;
}

void test(const Session& session, const Digits& digits, const std::vector<Array>& params) {
  Graph graph("accuracy");
  const Slice unseen = {.start = seen_count(digits)};
  const Value scores =
      logits(inputs_like(graph, "param", params), graph.constant(digits.images)[unseen]);
  const Value is_right =
      equal(argmax(scores, {.axes = Axes{1}}), graph.constant(digits.labels)[unseen]);
  graph.set_outputs({mean(astype(is_right, DType::F32))});
  std::printf("accuracy on %d unseen digits: %.3f\n", static_cast<int>(is_right.size()),
              number_in(session.compile(graph).run_positional(params)[0]));
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 2) {
    std::fprintf(stderr, "usage: train_digits FOLDER [DEVICE]\n");
    return 2;
  }
  try {
    const std::string folder = arguments[1];
    const Digits digits = {load_npy(folder + "/images.npy"), load_npy(folder + "/labels.npy")};
    const Session session(Device::parse(count > 2 ? arguments[2] : "cpu"));
    test(session, digits, train(session, digits));
  } catch (const Error& error) {
    std::fprintf(stderr, "train_digits: %s\n", error.what());
    return 1;
  }
}
