// What the C++ tests share: a fixture that runs on each device, random arrays, and comparisons.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/adjoin.hpp"

namespace adjoin {

void PrintTo(const Device& device, std::ostream* stream);

namespace test {

/// Derive a suite from this, write its tests with TEST_P, and end with ADJOIN_TEST_ON_DEVICES.
/// On a device that is absent the tests skip, saying why.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override;

  static Device device() { return GetParam(); }
  const Session& session() const { return session_.value(); }

  /// Whether the device computes in `dtype`. Some have no f64.
  static bool has(DType dtype);
  static DType widest_float() { return has(DType::F64) ? DType::F64 : DType::F32; }
  /// Ends the test as skipped unless the device has f64. `run` does so for a graph that needs it.
  static void require_f64();

  /// Whether the device promises to compute with subnormal numbers.
  static bool keeps_subnormals();
  /// `arrays`, with zeros of the same sign in place of subnormals unless the device keeps those.
  static std::vector<Array> as_kept(std::vector<Array> arrays);

  /// Compiles and runs `graph`. `arguments` holds an array for each input, then for each
  /// parameter. The results are on the host.
  std::vector<Array> run(const Graph& graph, const std::vector<Array>& arguments = {},
                         const CompileOptions& options = {}) const;

 private:
  std::optional<Session> session_;
};

std::string device_name(const testing::TestParamInfo<Device>& info);

#define ADJOIN_TEST_ON_DEVICES(Suite)                                                           \
  INSTANTIATE_TEST_SUITE_P(On, Suite,                                                           \
                           testing::Values(adjoin::Device::cpu(), adjoin::Device::cuda(),       \
                                           adjoin::Device::vulkan(), adjoin::Device::webgpu()), \
                           adjoin::test::device_name)

/// `function` of an input like each of the arrays, named x0, x1 and so on.
Graph graph_of(const std::vector<Array>& inputs,
               const std::function<std::vector<Value>(const std::vector<Value>&)>& function);

/// As `DeviceTest::run`, in any session.
std::vector<Array> run_in(const Session& session, const Graph& graph,
                          const std::vector<Array>& arguments, const CompileOptions& options = {});

/// The same numbers for a seed with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// From `low` to `high`, both included.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  double real(double low, double high);
  bool chance(double probability) { return real(0, 1) < probability; }

  template <class T>
  T pick(const std::vector<T>& items) {
    return items[integer(0, std::ssize(items) - 1)];
  }

  /// Floats are uniform from `low` to `high`. Integers are too, both included, but unsigned ones
  /// start no lower than 0. Bools are true half of the time.
  Array array(const Shape& shape, DType dtype = DType::F32, double low = -2, double high = 2);

 private:
  std::uint64_t next();

  std::uint64_t state_;
};

/// `values`, converted to `dtype`.
Array array_of(const Shape& shape, const std::vector<double>& values, DType dtype = DType::F32);

/// The elements of an array of any dtype, on any device.
std::vector<double> to_doubles(const Array& array);

/// An element may be off by `absolute + relative * |expected|`.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Whether the types are equal and the elements close. Integers and bools must be equal, and so
/// must infinities; NaN matches NaN. With no tolerance, zeros must have the same sign.
testing::AssertionResult all_close(const Array& actual, const Array& expected,
                                   Tolerance tolerance = {});
testing::AssertionResult all_close(const std::vector<Array>& actual,
                                   const std::vector<Array>& expected, Tolerance tolerance = {});

/// Whether the elements, in order, are within `absolute` of `expected`.
testing::AssertionResult has_values(const Array& actual, const std::vector<double>& expected,
                                    double absolute = 0);

/// How many nodes that the outputs depend on apply the operation called `op`.
int count_ops(const Graph& graph, std::string_view op);

}  // namespace test
}  // namespace adjoin
