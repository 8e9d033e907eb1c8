#include "support/devices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/elements.hpp"
#include "ir/graph.hpp"

namespace adjoin {

void PrintTo(const Device& device, std::ostream* stream) { *stream << to_string(device); }

namespace test {
namespace {

/// Takes the settings that scripts/install_vulkan_tools.sh left, where the user has none.
class VulkanTools : public testing::Environment {
  void SetUp() override {
    const char* const cache = std::getenv("XDG_CACHE_HOME");
    const char* const home = std::getenv("HOME");
    const std::string folder =
        cache != nullptr ? cache : fmt::format("{}/.cache", home != nullptr ? home : "");
    std::ifstream file(folder + "/adjoin-vulkan-tools/environment");
    for (std::string name, value; std::getline(file, name, '=') && std::getline(file, value);) {
      setenv(name.c_str(), value.c_str(), 0);
    }
  }
};

[[maybe_unused]] const testing::Environment* const kVulkanTools =
    testing::AddGlobalTestEnvironment(new VulkanTools());

const DeviceInfo& info_about(Device device) {
  static const std::vector<DeviceInfo> present = devices();
  return *std::ranges::find(present, device, &DeviceInfo::device);
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <=
         tolerance.absolute + tolerance.relative * std::abs(expected);
}

/// Fails, describing the first difference, unless `matches` holds for every position.
testing::AssertionResult compare(const std::vector<double>& actual,
                                 const std::vector<double>& expected,
                                 const std::function<bool(std::size_t)>& matches) {
  std::size_t first = 0;
  std::size_t count = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!matches(i) && count++ == 0) first = i;
  }
  if (count == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << fmt::format("{} of {} elements differ; element {} is {}, not {}", count, actual.size(),
                        first, actual[first], expected[first]);
}

}  // namespace

void DeviceTest::SetUp() {
  try {
    session_.emplace(device());
  } catch (const DeviceError& error) {
    if (device() == Device::cpu()) throw;
    GTEST_SKIP() << error.what();
  }
}

bool DeviceTest::has(DType dtype) {
  return (dtype != DType::F64 && dtype != DType::C128) ||
         info_about(device()).abilities.find("no f64") == std::string::npos;
}

void DeviceTest::require_f64() {
  if (has(DType::F64)) return;
  const char* const reason = "the device has no f64";
  [&] { GTEST_SKIP() << reason; }();
  // GoogleTest takes this for the end of a test whose result has been reported.
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, reason});
}

bool DeviceTest::keeps_subnormals() {
  return info_about(device()).abilities.find("may flush subnormals") == std::string::npos;
}

std::vector<Array> DeviceTest::as_kept(std::vector<Array> arrays) {
  if (keeps_subnormals()) return arrays;
  for (Array& array : arrays) {
    if (!is_float(array.dtype())) continue;
    // Every f16 is a normal f32.
    const double least = array.dtype() == DType::F64 ? 0x1p-1022 : 0x1p-126;
    std::vector<double> values = to_doubles(array);
    bool has_any = false;
    for (double& value : values) {
      has_any |= value != 0 && std::abs(value) < least;
      if (std::abs(value) < least) value = std::copysign(0.0, value);
    }
    if (has_any) array = array_of(array.shape(), values, array.dtype());
  }
  return arrays;
}

std::vector<Array> DeviceTest::run(const Graph& graph, const std::vector<Array>& arguments,
                                   const CompileOptions& options) const {
  try {
    return run_in(session(), graph, arguments, options);
  } catch (const UnsupportedError&) {
    const std::string text = to_string(graph);
    if (text.find("f64") != std::string::npos || text.find("c128") != std::string::npos)
      require_f64();
    throw;
  }
}

std::string device_name(const testing::TestParamInfo<Device>& info) {
  const std::string name = to_string(info.param);
  return name.substr(0, name.find(':'));
}

Graph graph_of(const std::vector<Array>& inputs,
               const std::function<std::vector<Value>(const std::vector<Value>&)>& function) {
  Graph graph;
  std::vector<Value> values;
  for (const Array& input : inputs) {
    values.push_back(
        graph.input("x" + std::to_string(values.size()), input.shape(), input.dtype()));
  }
  graph.set_outputs(function(values));
  return graph;
}

std::vector<Array> run_in(const Session& session, const Graph& graph,
                          const std::vector<Array>& arguments, const CompileOptions& options) {
  Program program = session.compile(graph, options);
  const std::size_t inputs = program.inputs().size();
  ensure(arguments.size() == inputs + program.params().size(), "a test gives every argument");
  NamedArrays params;
  for (std::size_t i = inputs; i < arguments.size(); ++i) {
    params.emplace(program.params()[i - inputs].name, arguments[i]);
  }
  program.set_params(params);
  std::vector<Array> results = program.run_positional(std::span(arguments).first(inputs));
  for (Array& result : results) result = device_put(result, Device::cpu());
  return results;
}

// SplitMix64.
std::uint64_t Random::next() {
  std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

std::int64_t Random::integer(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(high - low + 1));
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
}

Array Random::array(const Shape& shape, DType dtype, double low, double high) {
  if (dtype == DType::Bool) {
    low = 0;
    high = 1;
  } else if (is_integer(dtype) && !is_signed_integer(dtype)) {
    low = std::max(low, 0.0);
  }
  const bool floats = is_float(dtype);
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = floats ? real(low, high)
                   : static_cast<double>(integer(std::llround(low), std::llround(high)));
  }
  return array_of(shape, values, dtype);
}

Array array_of(const Shape& shape, const std::vector<double>& values, DType dtype) {
  Array array = Array::empty(shape, dtype);
  ensure(array.size() == std::ssize(values), "a test gives a value for each element");
  dispatch(dtype, [&]<class T>(T) {
    std::ranges::transform(values, array.mutable_span<T>().data(), convert_element<T, double>);
  });
  return array;
}

std::vector<double> to_doubles(const Array& array) {
  const Array host = device_put(array, Device::cpu());
  std::vector<double> values(host.size());
  dispatch(host.dtype(), [&]<class T>(T) {
    const std::span<const T> elements = host.span<T>();
    std::transform(elements.begin(), elements.end(), values.data(), convert_element<double, T>);
  });
  return values;
}

testing::AssertionResult all_close(const Array& actual, const Array& expected,
                                   Tolerance tolerance) {
  if (actual.type() != expected.type()) {
    return testing::AssertionFailure()
           << "the type is " << to_string(actual.type()) << ", not " << to_string(expected.type());
  }
  const Array host_actual = device_put(actual, Device::cpu());
  const Array host_expected = device_put(expected, Device::cpu());
  const std::vector<double> got = to_doubles(host_actual);
  const std::vector<double> wanted = to_doubles(host_expected);
  if (is_float(actual.dtype()) && (tolerance.relative > 0 || tolerance.absolute > 0)) {
    return compare(got, wanted,
                   [&](std::size_t i) { return is_close(got[i], wanted[i], tolerance); });
  }
  const std::size_t width = size_bytes(actual.dtype());
  const auto* got_bytes = static_cast<const std::byte*>(host_actual.data());
  const auto* wanted_bytes = static_cast<const std::byte*>(host_expected.data());
  return compare(got, wanted, [&](std::size_t i) {
    if (std::isnan(wanted[i])) return std::isnan(got[i]);
    return std::memcmp(got_bytes + i * width, wanted_bytes + i * width, width) == 0;
  });
}

testing::AssertionResult all_close(const std::vector<Array>& actual,
                                   const std::vector<Array>& expected, Tolerance tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " arrays, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    testing::AssertionResult result = all_close(actual[i], expected[i], tolerance);
    if (!result) return result << ", in array " << i << ", " << to_string(expected[i].type());
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult has_values(const Array& actual, const std::vector<double>& expected,
                                    double absolute) {
  const std::vector<double> got = to_doubles(actual);
  if (got.size() != expected.size()) {
    return testing::AssertionFailure() << got.size() << " elements, not " << expected.size();
  }
  return compare(got, expected, [&](std::size_t i) {
    return is_close(got[i], expected[i], {.absolute = absolute});
  });
}

int count_ops(const Graph& graph, std::string_view op) {
  const std::vector<bool> live = ir::live_nodes(graph);
  int count = 0;
  for (ir::NodeId id = 0; id < live.size(); ++id) {
    if (live[id] && ir::node_at(graph, id).op->name == op) ++count;
  }
  return count;
}

}  // namespace test
}  // namespace adjoin
