#include "support/random_graph.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/dtype_info.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

using std::int64_t;

class Generator {
 public:
  Generator(std::uint64_t seed, DType widest) : random_(seed), widest_(widest) {
    using enum DType;
    dtype_ = random_.pick<DType>({F32, F32, F32, F32, widest, widest, I32, I64, I8, U16});
    differentiates_ = is_float(dtype_) && random_.chance(0.4);
    favourites_ = {any_extent(), random_.pick<int64_t>({6, 12, 16, 25, 32, 37, 48})};
    // A few graphs are large enough for several tasks and blocks in each kernel.
    if (random_.chance(0.06)) {
      most_elements_ = 100000;
      favourites_.back() = random_.integer(60, 220);
    }
  }

  RandomGraph generate() {
    values_.push_back(argument(shape(random_.integer(1, 4)), dtype_));
    // Only integers go through many steps without errors piling up.
    const bool is_deep = !is_float(dtype_) && random_.chance(0.2);
    const int64_t steps = is_deep ? 70 : random_.integer(2, differentiates_ ? 9 : 16);
    for (int64_t i = 0; i < steps; ++i) {
      const Value x = random_.chance(0.75) ? values_.back() : random_.pick(values_);
      const Value y = step(x);
      if (y.size() <= most_elements_ && (y.size() > 0 || random_.chance(0.3))) values_.push_back(y);
    }
    std::vector<Value> outputs = {values_.back()};
    while (random_.chance(0.55)) outputs.push_back(random_.pick(values_));
    graph_.set_outputs(outputs);
    return with_arguments(differentiates_ ? derivative(outputs) : graph_);
  }

 private:
  // Parts

  int64_t any_extent() {
    return random_.pick<int64_t>({1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 24, 32, 33, 70});
  }
  int64_t extent() { return random_.chance(0.7) ? random_.pick(favourites_) : any_extent(); }
  int64_t axis(const Value& x) { return random_.integer(0, x.rank() - 1); }

  Shape shape(int64_t rank) {
    Shape result(rank);
    do {
      for (int64_t& each : result) each = extent();
    } while (element_count(result) > most_elements_ / 2);
    return result;
  }

  Axes permutation(int64_t rank) {
    Axes axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int64_t i = 1; i < rank; ++i) std::swap(axes[i], axes[random_.integer(0, i)]);
    return axes;
  }

  Value argument(const Shape& shape, DType dtype, double limit = 0) {
    if (limit == 0) limit = is_float(dtype) ? 1.5 : 50;
    const std::string name = "a" + std::to_string(arrays_.size());
    arrays_.emplace(name, random_.array(shape, dtype, -limit, limit));
    return random_.chance(0.7) ? graph_.input(name, shape, dtype)
                               : graph_.param(name, shape, dtype);
  }

  /// A new value of `shape`, whose memory may be laid out in some other way.
  Value fresh(const Shape& shape, DType dtype) {
    Shape stored = shape;
    switch (random_.integer(0, 8)) {
      case 0: return graph_.constant(random_.array(shape, dtype));
      case 1:
      case 2:
        for (int64_t& each : stored) each = random_.chance(0.5) ? 1 : each;
        return broadcast_to(argument(stored, dtype), shape);
      case 3:
      case 4: {
        const Axes axes = permutation(std::ssize(shape));
        for (std::size_t i = 0; i < shape.size(); ++i) stored[axes[i]] = shape[i];
        return permute_dims(argument(stored, dtype), axes);
      }
      case 5: return astype(reshape(arange(graph_, element_count(shape)) % 3, shape), dtype);
      default: return argument(shape, dtype);
    }
  }

  /// `x` broadcast to `shape` with its axes in any places that fit, or no value.
  Value placed(const Value& x, const Shape& shape) {
    Shape unplaced = x.shape();
    Shape stretchable(shape.size(), 1);
    Axes source(shape.size(), -1);
    for (const int64_t place : permutation(std::ssize(shape))) {
      const auto found = std::ranges::find(unplaced, shape[place]);
      if (found == unplaced.end()) continue;
      source[place] = found - unplaced.begin();
      stretchable[place] = std::exchange(*found, -1);
    }
    std::erase(source, -1);
    for (int64_t i = 0; i < x.rank(); ++i) {
      if (unplaced[i] == -1) continue;
      if (unplaced[i] != 1) return {};
      source.push_back(i);
    }
    return broadcast_to(reshape(permute_dims(x, source), stretchable), shape);
  }

  /// A value of `shape`, made from an earlier one if one fits.
  Value partner(const Shape& shape) {
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Value other = random_.pick(values_);
      if (other.size() == element_count(shape) && random_.chance(0.6)) return reshape(other, shape);
      if (Value fitting = placed(other, shape)) return fitting;
    }
    return fresh(shape, dtype_);
  }

  /// A sum of `count` terms, brought back to the size of one.
  Value tamed(const Value& total, int64_t count) const {
    return is_float(dtype_) ? tanh(total / std::sqrt(count + 1)) : astype(total, dtype_);
  }

  // Steps

  Value step(const Value& x) {
    if (x.rank() == 0) return random_.chance(0.5) ? binary(x) : broadcast_to(x, shape(2));
    if (x.size() == 0) return random_.chance(0.5) ? assembly(x) : astype(sum(x), dtype_);
    const int64_t kind = random_.integer(0, 99);
    if (kind < 10) return unary(x);
    if (kind < 30) return binary(x);
    if (kind < 34) return stencil(x);
    if (kind < 47) return view(x);
    if (kind < 52) return reshaped_view(x);
    if (kind < 65) return assembly(x);
    if (kind < 78) return reduction(x);
    if (kind < 80) return long_reduction();
    if (kind < 90) return product(x);
    if (kind < 91) return barrier({x})[0];
    if (!is_float(dtype_)) return in_another_dtype(x);
    return kind < 97 ? normalization(x) : attention(x);
  }

  Value unary(const Value& x) {
    if (!is_float(dtype_)) return random_.pick<Value>({-x, abs(x), x * 3, x % 7, x + 1});
    switch (random_.integer(0, differentiates_ ? 7 : 9)) {
      case 0: return -x;
      case 1: return tanh(x);
      case 2: return exp(-square(x));
      case 3: return sqrt(pow(x, 2) + 1);
      case 4: return nn::gelu(x, random_.chance(0.5));
      case 5: return nn::sigmoid(x);
      case 6: return x / 4 + 0.5;
      case 7: return astype(sin(astype(x, widest_)), dtype_);
      case 8: return nn::relu(x);
      default: return abs(x);
    }
  }

  Value binary(const Value& x) {
    const Value y = partner(x.shape());
    switch (random_.integer(0, differentiates_ ? 4 : 6)) {
      case 0: return x + y;
      case 1: return y - x;
      case 2: return x * y;
      case 3: return is_float(dtype_) ? x / (square(y) + 1) : floor_divide(x, y);
      case 4: return where(fresh(x.shape(), DType::Bool), x, y);
      case 5: return maximum(x, y);
      default: return where(x < y, x, y);
    }
  }

  Value stencil(const Value& x) {
    std::vector<Slice> before(axis(x) + 1);
    std::vector<Slice> after = before;
    before.back().stop = -1;
    after.back().start = 1;
    return slice(x, after) - slice(x, before);
  }

  Value view(const Value& x) {
    switch (random_.integer(0, 6)) {
      case 0:
      case 1: return permute_dims(x, permutation(x.rank()));
      case 2:
      case 3: return reshape(x, factors(x.size()));
      case 4: return stretched(x);
      default: return sliced(x);
    }
  }

  /// A reshape of a view, whose indices need quotients and remainders.
  Value reshaped_view(const Value& x) {
    Value y = random_.chance(0.6) ? view(x) : assembly(x);
    if (y.size() == 0 || y.size() > most_elements_) return y;
    const Value reshaped = reshape(y, factors(y.size()));
    return random_.chance(0.5) ? reduction(reshaped) : reshaped;
  }

  Shape factors(int64_t size) {
    Shape result(random_.integer(1, 4), 1);
    for (int64_t prime = 2; size > 1; ++prime) {
      for (; size % prime == 0; size /= prime) {
        result[random_.integer(0, std::ssize(result) - 1)] *= prime;
      }
    }
    return result;
  }

  Value stretched(const Value& x) {
    const Value wider = x.rank() < 5 ? expand_dims(x, random_.integer(0, x.rank())) : x;
    Shape result = wider.shape();
    for (int64_t& each : result) each = each == 1 ? extent() : each;
    return broadcast_to(wider, result);
  }

  Value sliced(const Value& x) {
    std::vector<Slice> ranges(x.rank());
    for (int64_t i = 0; i < x.rank(); ++i) {
      if (random_.chance(0.4)) continue;
      const int64_t low = random_.integer(0, x.extent(i) / 3);
      const int64_t high = x.extent(i) - random_.integer(0, x.extent(i) / 3);
      const auto step = random_.pick<int64_t>({1, 1, 1, 2, 3, -1, -2});
      ranges[i] = step > 0 ? Slice{low, high, step} : Slice{high - 1, std::nullopt, step};
      if (random_.chance(0.02)) ranges[i] = {0, 0};
    }
    return slice(x, ranges);
  }

  Value assembly(const Value& x) {
    const int64_t along = axis(x);
    const int64_t kind = random_.integer(0, x.extent(along) == 0 ? 1 : 2);
    if (kind == 0) {
      std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
      widths[along] = {random_.integer(0, 9), random_.integer(0, 9)};
      widths[axis(x)] = {random_.integer(0, 2), random_.integer(0, 2)};
      return random_.chance(0.7) ? pad(x, widths, random_.integer(0, 1))
                                 : pad(x, widths, partner({}));
    }
    if (kind == 1) {
      std::vector<Value> parts = {x};
      do {
        Shape part = x.shape();
        if (random_.chance(0.5)) part[along] = random_.integer(0, 9);
        const auto place = parts.begin() + random_.integer(0, std::ssize(parts));
        parts.insert(place, partner(part));
      } while (random_.chance(0.4));
      return concat(parts, along);
    }
    const auto mode =
        random_.pick<IndexMode>({IndexMode::Error, IndexMode::Clamp, IndexMode::Fill});
    const double limit =
        static_cast<double>(x.extent(along)) + (mode == IndexMode::Error ? -0.9 : 2);
    const DType dtype = random_.chance(0.7) ? DType::I64 : DType::I32;
    return take(x, argument(shape(random_.integer(0, 2)), dtype, limit), along, mode);
  }

  Value reduction(const Value& x) {
    Axes axes = permutation(x.rank());
    axes.resize(random_.chance(0.6) ? 1 : random_.integer(1, x.rank()));
    const ReduceOptions options = {.axes = axes, .keepdims = random_.chance(0.5)};
    Value reduced = sum(x, options);
    // Rounding breaks ties, which would change the derivative of a maximum.
    const bool is_argument = !x.name().empty();
    if ((is_argument || !differentiates_) && random_.chance(0.4)) {
      reduced = random_.chance(0.5) ? max(x, options) : min(x, options);
    } else {
      reduced = tamed(reduced, x.size() / reduced.size());
    }
    if (!options.keepdims || random_.chance(0.4)) return reduced;
    values_.push_back(reduced);
    return x - reduced;
  }

  /// Exact work on integers, in a dtype of another width.
  Value in_another_dtype(const Value& x) {
    const Value y =
        view(astype(x, all_dtypes()[random_.integer(0, static_cast<int64_t>(widest_))].dtype));
    if (y.size() == 0) return x;
    const std::vector<std::pair<int64_t, int64_t>> widths(y.rank(), {1, 0});
    const int64_t along = axis(y);
    const Value other = fresh(y.shape(), y.dtype());
    return astype(
        random_.pick<Value>({maximum(y, other), concat({other, y}, along), barrier({y})[0],
                             min(y, {.axes = Axes{along}}), pad(y, widths, true)}),
        dtype_);
  }

  Value long_reduction() {
    Shape extents = {random_.integer(1, 3), random_.integer(1, 3), random_.integer(1, 3)};
    const int64_t along = random_.integer(0, 2);
    extents[along] = 1;
    extents[along] = random_.integer(300, 70000) / element_count(extents);
    const Value x = fresh(extents, dtype_);
    const ReduceOptions options = {.axes = Axes{along}, .keepdims = true};
    switch (random_.integer(0, 2)) {
      case 0: return tamed(sum(x * partner(extents), options), extents[along]);
      case 1: return tamed(sum(x), x.size());
      default: return tamed(sum(x - max(x, options), options), x.size() * x.size());
    }
  }

  Value product(const Value& x) {
    const Value a = x.rank() > 1 && random_.chance(0.3) ? matrix_transpose(x) : x;
    const int64_t depth = a.extent(-1);
    Shape right = {depth, extent()};
    if (a.rank() > 2 && random_.chance(0.5)) {
      right.insert(right.begin(), a.shape().begin(), a.shape().end() - 2);
    }
    if (a.size() / depth * right.back() > most_elements_) right.back() = 1;
    if (right.size() == 2 && random_.chance(0.25)) return tamed(projections(a), depth);
    Value result = matmul(a, partner(right));
    if (random_.chance(0.3)) result = result + fresh({right.back()}, dtype_);
    if (is_float(dtype_) && random_.chance(0.5)) return result / std::sqrt(depth);
    return tamed(result, depth);
  }

  /// Products of `x` with two weights, which the compiler may merge.
  Value projections(const Value& x) {
    const auto weights = [&](const Shape& shape) {
      const std::string name = "a" + std::to_string(arrays_.size());
      arrays_.emplace(name, random_.array(shape, dtype_));
      return graph_.param(name, shape, dtype_);
    };
    std::vector<Value> parts;
    for (int i = 0; i < 2; ++i) {
      const int64_t width = random_.integer(1, 19);
      const Value part = matmul(x, weights({x.extent(-1), width}));
      parts.push_back(random_.chance(0.7) ? part + weights({width}) : part);
    }
    return concat({parts[1], parts[0]}, -1);
  }

  Value normalization(const Value& x) {
    constexpr double kEps = 0.1;
    const Shape row = {x.extent(-1)};
    switch (random_.integer(0, 4)) {
      case 0: return nn::softmax(x, axis(x)) * 3;
      case 1: return nn::log_softmax(x, axis(x)) / 3;
      case 2: return nn::logsumexp(x, axis(x)) / 3;
      case 3: return nn::rms_norm(x, partner(row), kEps);
      default: {
        const Value scale = partner(row);
        return nn::layer_norm(x, scale, partner(row), kEps);
      }
    }
  }

  Value attention(const Value& x) {
    Shape query = x.shape();
    while (query.size() < 4) query.insert(query.begin(), 1);
    const Value q = reshape(x, {-1, query.end()[-3], query.end()[-2], query.back()});
    const int64_t heads = q.extent(0) * q.extent(1);
    const int64_t most_keys = most_elements_ / (heads * std::max(q.extent(2), q.extent(3)));
    const int64_t keys = std::clamp<int64_t>(most_keys, 1, random_.chance(0.2) ? 300 : extent());
    const Shape scores = {q.extent(0), q.extent(1), q.extent(2), keys};
    const Value k = partner({q.extent(0), q.extent(1), keys, q.extent(3)});
    const Value v = partner({q.extent(0), q.extent(1), keys, heads > 16 ? 2 : extent()});
    nn::AttentionOptions options = {.causal = random_.chance(0.3)};
    if (random_.chance(0.4)) options.mask = fresh(scores, DType::Bool);
    if (random_.chance(0.4)) options.bias = partner(scores);
    if (random_.chance(0.2)) options.window = random_.integer(0, 9);
    return nn::attention(q, k, v, options);
  }

  // The whole

  Graph derivative(const std::vector<Value>& outputs) {
    std::vector<Variable> variables = {"a0"};
    for (const auto& [name, array] : arrays_) {
      if (name != "a0" && array.dtype() == dtype_ && random_.chance(0.7))
        variables.emplace_back(name);
    }
    const int64_t kind = random_.integer(0, 5);
    if (kind == 0) return jvp(graph_, variables);
    if (kind > 1) return grad_with_loss(graph_, variables);
    graph_.set_outputs({sum(sin(outputs[0])) / std::sqrt(outputs[0].size() + 1)});
    return hvp(graph_, variables);
  }

  RandomGraph with_arguments(const Graph& graph) {
    RandomGraph result = {graph, {}};
    for (const std::vector<Value>& ports : {graph.inputs(), graph.params()}) {
      for (const Value& port : ports) {
        const auto found = arrays_.find(port.name());
        result.arguments.push_back(
            found != arrays_.end() ? found->second : random_.array(port.shape(), dtype_, -1, 1));
      }
    }
    return result;
  }

  Random random_;
  DType widest_;
  DType dtype_ = DType::F32;
  bool differentiates_ = false;
  /// The scalar evaluator is slow. Only long reductions pass this limit on a value's size.
  int64_t most_elements_ = 6000;
  /// Extents that recur, so that values fit each other in several ways.
  std::vector<int64_t> favourites_;
  Graph graph_{"random"};
  /// What later steps may use. All are of `dtype_`.
  std::vector<Value> values_;
  NamedArrays arrays_;
};

}  // namespace

RandomGraph random_graph(std::uint64_t seed, DType widest) {
  return Generator(seed, widest).generate();
}

}  // namespace adjoin::test
