// What is particular to WebGPU. The suites that run on every device cover the rest.
#include <dlfcn.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <thread>

#include "backends/webgpu/runtime.hpp"
#include "base/library.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"
#include "support/drivers.hpp"

namespace adjoin::test {
namespace {

using enum DType;
using Arrays = std::vector<Array>;
using Values = std::vector<Value>;

class WebGpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      whole_ = webgpu::Runtime::open(0);
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void TearDown() override {
    if (whole_) webgpu::Runtime::install(whole_);
  }

  /// For the rest of the test, the device is a new one with no more than `limits`.
  void limit(std::string_view limits) {
    webgpu::Abilities lowered = whole_->abilities();
    webgpu::apply_limits(lowered, limits);
    limited_.push_back(std::make_shared<webgpu::Runtime>(0, lowered));
    webgpu::Runtime::install(limited_.back());
  }

  static testing::AssertionResult agrees(const Arrays& inputs,
                                         const std::function<Values(const Values&)>& function,
                                         Tolerance tolerance = {}) {
    const Graph graph = graph_of(inputs, function);
    const Arrays results = run_in(Session(Device::webgpu()), graph, inputs);
    return all_close(results, ops::evaluate(graph, inputs), tolerance);
  }

  static Array bytes(int64_t count) {
    return device_put(Array::empty({count}, U8), Device::webgpu());
  }

  Random random{1};

 private:
  std::shared_ptr<webgpu::Runtime> whole_;
  std::vector<std::shared_ptr<webgpu::Runtime>> limited_;
};

TEST_F(WebGpu, RoundingIsNeitherCancelledNorContracted) {
  const Arrays inputs = {random.array({501}), random.array({501}), Array::full({501}, 1e7)};
  const Graph graph = graph_of(inputs, [](const Values& x) {
    return Values{(x[0] + x[2]) - x[2], floor_divide(x[0], x[1]), x[0] % x[1], sqrt(x[0]) / x[1]};
  });
  EXPECT_TRUE(
      all_close(run_in(Session(Device::webgpu()), graph, inputs), ops::evaluate(graph, inputs)));
}

TEST_F(WebGpu, IntegersOfAnyWidthRoundOnceToHalves) {
  // Each is just past a tie that rounding to f32 first would land on.
  const std::vector<int64_t> near_ties = {0x4040'0001, -0x4040'0001, 0x40bf'ffff, 2049, 65519, 0};
  std::vector<int64_t> wide;
  for (const int64_t number : near_ties) wide.insert(wide.end(), {number, (number << 20) - 1});
  EXPECT_TRUE(agrees({Array({std::ssize(wide)}, wide)}, [](const Values& x) {
    return Values{astype(x[0], BF16), astype(x[0], F16), astype(astype(x[0], I32), BF16),
                  astype(astype(x[0], U32), BF16)};
  }));
}

TEST_F(WebGpu, BasicArithmeticOnLoneDoublesIsExact) {
  using Limits = std::numeric_limits<double>;
  const std::vector<double> special = {0,
                                       -0.0,
                                       1,
                                       -1,
                                       0x1.000001p0,
                                       0x1p-53,
                                       0x1.8p-150,
                                       Limits::max(),
                                       Limits::min(),
                                       Limits::denorm_min(),
                                       Limits::infinity(),
                                       -Limits::infinity(),
                                       Limits::quiet_NaN()};
  const auto operands = [&](double a, double b) {
    const int64_t integer = random.integer(INT32_MIN, INT32_MAX) * random.integer(0, UINT32_MAX);
    return Arrays{Array::full({}, a, F64), Array::full({}, b, F64),
                  Array({}, std::vector{integer})};
  };
  const Graph graph = graph_of(operands(0, 0), [](const Values& x) {
    return Values{x[0] + x[1],
                  x[0] - x[1],
                  x[0] * x[1],
                  x[0] / x[1],
                  less(x[0], x[1]),
                  less_equal(x[0], x[1]),
                  equal(x[0], x[1]),
                  astype(x[0], F32),
                  astype(x[2], F64),
                  astype(astype(x[2], U64), F64),
                  astype(astype(x[2], F32), F64)};
  });
  const Program program = Session(Device::webgpu()).compile(graph);
  const auto check = [&](double a, double b) {
    const Arrays inputs = operands(a, b);
    return all_close(program.run_positional(inputs), ops::evaluate(graph, inputs))
           << " for " << a << " and " << b;
  };
  for (const double a : special) {
    for (const double b : special) ASSERT_TRUE(check(a, b));
  }
  for (int i = 0; i < 300; ++i) {
    const int64_t range = i % 2 == 0 ? 1070 : 30;
    const auto any = [&] {
      return std::ldexp(random.real(-1, 1), static_cast<int>(random.integer(-range, range)));
    };
    ASSERT_TRUE(check(any(), any()));
  }
}

TEST_F(WebGpu, ADeviceWithNoOptionalFeatureComputesTheSame) {
  limit("f16=0,i64=0,subgroups=0,timestamps=0,shared_bytes=16384,bindings=8");
  const Arrays integers = {random.array({7, 331}, I64, -9e15, 9e15),
                           random.array({331}, I64, 1, 4e10)};
  EXPECT_TRUE(agrees(integers, [](const Values& x) {
    return Values{x[0] * x[1], x[0] % x[1], sum(x[0], {.axes = Axes{1}}), argmax(x[0]),
                  astype(x[0], F32)};
  }));
  EXPECT_TRUE(agrees({random.array({7, 33}, F16), random.array({33, 40}, F16)},
                     [](const Values& x) { return Values{matmul(x[0], x[1]), nn::softmax(x[0])}; },
                     {.relative = 0x1p-10, .absolute = 1e-4}));

  const auto look_up = [](const Values& x) { return Values{take(x[0], x[1])}; };
  const Arrays inside = {random.array({50, 6}), random.array({9}, I64, -50, 49)};
  EXPECT_TRUE(agrees(inside, look_up));
  const Program program = Session(Device::webgpu()).compile(graph_of(inside, look_up));
  EXPECT_THROW(program.run_positional(Arrays{inside[0], Array::full({9}, 0x1p32, I64)}),
               IndexError);
  EXPECT_NO_THROW(program.run_positional(inside));
}

TEST_F(WebGpu, NarrowElementsShareWords) {
  for (const DType dtype : {Bool, I8, U16, F16, BF16}) {
    EXPECT_TRUE(agrees({random.array({7, 331}, dtype, -100, 100)}, [](const Values& x) {
      return Values{matrix_transpose(x[0]), max(reshape(x[0], {-1}))};
    })) << to_string(dtype);
  }
}

TEST_F(WebGpu, ArgumentsPastTheLimitOnBindingsAreSpilled) {
  limit("bindings=3");
  Arrays inputs = {random.array({37}, I64, -37, 36)};
  for (const DType dtype : {I8, I32, I16, I64, I32, U8})
    inputs.push_back(random.array({37}, dtype, -99, 99));
  EXPECT_TRUE(agrees(inputs, [](const Values& x) {
    Value total = take(x[1], x[0]);
    for (std::size_t i = 2; i < x.size(); ++i) total = (total * 3) + x[i];
    return Values{total, astype(total, I8), greater(total, 0)};
  }));
}

TEST_F(WebGpu, TasksSpreadOverThreeAxesOfWorkgroups) {
  limit("workgroups=5");
  const auto doubled = [](const Values& x) {
    return Values{x[0] * 2, sum(x[0], {.axes = Axes{1}})};
  };
  EXPECT_TRUE(agrees({random.array({43, 301}, I32, -99, 99)}, doubled));
  EXPECT_THROW(agrees({Array::full({1000, 1000}, 1, I32)}, doubled), UnsupportedError);
}

TEST_F(WebGpu, CopiesStartAndEndAtAnyByte) {
  constexpr int64_t kBytes = (17 << 20) + 3;
  const std::shared_ptr<webgpu::Runtime> runtime = webgpu::Runtime::open(0);
  const std::shared_ptr<void> memory = runtime->allocate(2 * kBytes);
  auto* const on_device = static_cast<std::byte*>(memory.get());
  std::string expected = "0123456789abcdefghijklmnopqrstuvwxyz.";
  while (std::ssize(expected) < 2 * kBytes) expected += expected;
  expected.resize(2 * kBytes);
  runtime->upload(on_device, expected.data(), 2 * kBytes);
  for (int64_t i = 0; i < 40; ++i) {
    const int64_t count = random.integer(1, 9);
    const int64_t target = random.integer(0, 300);
    const int64_t source = random.integer(400, 700);
    if (i % 2 == 0) {
      runtime->copy(on_device + target, on_device + source, count);
    } else {
      runtime->upload(on_device + target, &expected[source], count);
    }
    std::memcpy(&expected[target], &expected[source], count);
  }
  runtime->copy(on_device + kBytes + 2, on_device + 3, kBytes - 4);
  std::memcpy(&expected[kBytes + 2], &expected[3], kBytes - 4);
  std::string actual(expected.size() - 1, '\0');
  runtime->download(actual.data(), on_device + 1, std::ssize(actual));
  EXPECT_TRUE(actual == std::string_view(expected).substr(1));
}

TEST_F(WebGpu, RunningOutOfMemoryIsAnErrorThatPasses) {
  limit("memory_bytes=3145728,binding_bytes=1048576");
  std::optional<Array> held = bytes(2 << 20);
  EXPECT_THROW(bytes(2 << 20), MemoryError);
  EXPECT_THROW(agrees({*held}, [](const Values& x) { return Values{x[0] + 1}; }), MemoryError);
  held.reset();
  EXPECT_NO_THROW(bytes(2 << 20));
}

TEST_F(WebGpu, ABufferThatTheDriverRefusesIsAnError) {
  EXPECT_THROW(webgpu::Runtime::open(0)->allocate(int64_t{1} << 40), MemoryError);
  EXPECT_NO_THROW(bytes(1));
}

TEST_F(WebGpu, AnInvalidShaderIsAnError) {
  EXPECT_THROW(webgpu::Runtime::open(0)->queue().compile("fn main( {"), InternalError);
}

TEST_F(WebGpu, ALostDeviceAndForeignMemoryAreErrors) {
  limit("");
  const Arrays inputs = {device_put(random.array({8}), Device::webgpu())};
  const Program program = Session(Device::webgpu()).compile(graph_of(inputs, [](const Values& x) {
    return Values{x[0] + 1};
  }));
  std::array<float, 8> on_host = {};
  const Arrays foreign = {Array::borrow(inputs[0].type(), on_host.data(), Device::webgpu())};
  EXPECT_THROW(program.run_positional(foreign), ArgumentError);
  EXPECT_NO_THROW(program.run_positional(inputs));
  {
    const Replaced lost(webgpu::api().DevicePoll, [](auto...) -> std::uint32_t { std::abort(); });
    EXPECT_THROW(program.run_positional(inputs), DeviceError);
  }
  EXPECT_THROW(program.run_positional(inputs), DeviceError);
  EXPECT_THROW(Session{Device::webgpu()}, DeviceError);
}

TEST_F(WebGpu, AnOldLavapipeIsRefused) {
  static std::string_view driver;
  const Replaced unfreed(webgpu::api().AdapterInfoFreeMembers, [](auto...) {});
  const Replaced told(webgpu::api().AdapterGetInfo,
                      [](webgpu::c::Adapter, webgpu::c::AdapterInfo* info) -> std::uint32_t {
                        *info = {.description = {driver.data(), driver.size()},
                                 .adapterType = webgpu::c::AdapterType::CPU,
                                 .vendorID = 0x10005};
                        return 1;
                      });
  for (const char* const old :
       {"Mesa 22.3.6 (LLVM 15.0.6)", "Mesa 26.1.9", "Mesa 9", "Mesa ", ""}) {
    driver = old;
    std::string refusals;
    EXPECT_TRUE(webgpu::find_devices(&refusals).empty()) << old;
    EXPECT_NE(refusals.find("lacks Mesa 26.2"), std::string::npos) << old;
  }
  for (const char* const sound :
       {"Mesa 26.2.0 (LLVM 23.1.1)", "Mesa 26.10.1", "Mesa 27.0.0-devel"}) {
    driver = sound;
    EXPECT_FALSE(webgpu::find_devices().empty()) << sound;
  }
}

TEST_F(WebGpu, APanicInWgpuIsAnError) {
  limit("");
  webgpu::Queue& queue = webgpu::Runtime::open(0)->queue();
  static const webgpu::c::Functions real = webgpu::api();
  static void (*destroy)(webgpu::c::Device) = nullptr;
  static webgpu::c::Device device = nullptr;
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(real.QueueSubmit), &library);
  Library::open(library.dli_fname).value().bind(destroy, "wgpuDeviceDestroy");
  device = queue.device();
  const Replaced lost(webgpu::api().QueueSubmit, [](auto... arguments) {
    destroy(device);
    real.QueueSubmit(arguments...);
  });
  testing::internal::CaptureStderr();
  // On a thread of its own, since Rust takes it to be panicking from then on.
  std::thread([&] {
    webgpu::Commands commands(device);
    EXPECT_THROW(queue.run(commands), DeviceError);
  }).join();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("panicked"), std::string::npos);
  EXPECT_THROW(queue.make_buffer(4), DeviceError);
}

TEST_F(WebGpu, LimitsAreReadStrictly) {
  for (const char* text : {"i64", "f64=0", "bindings=2", "i64=no"}) {
    EXPECT_THROW(limit(text), ArgumentError) << text;
  }
}

}  // namespace
}  // namespace adjoin::test
