// What is particular to Vulkan. The suites that run on every device cover the rest.
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <numeric>

#include "adjoin/jit.hpp"
#include "adjoin/routing.hpp"
#include "backends/vulkan/runtime.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"
#include "support/drivers.hpp"
#include "support/processes.hpp"

namespace adjoin::test {
namespace {

using enum DType;
using Arrays = std::vector<Array>;
using Values = std::vector<Value>;

Values incremented(const Values& x) { return {x[0] + 1}; }

class Vulkan : public testing::Test {
 protected:
  void SetUp() override {
    try {
      whole_ = vulkan::Runtime::open(0);
    } catch (const DeviceError& error) {
      // Whoever asks for validation expects a device.
      if (std::getenv("ADJOIN_VULKAN_VALIDATE") != nullptr) throw;
      GTEST_SKIP() << error.what();
    }
  }

  void TearDown() override {
    if (whole_) vulkan::Runtime::install(whole_);
  }

  const vulkan::Abilities& abilities() const { return whole_->abilities(); }

  /// For the rest of the test, the device has no more than `limits`.
  void limit(std::string_view limits) {
    vulkan::Abilities lowered = abilities();
    vulkan::apply_limits(lowered, limits);
    limited_.push_back(std::make_shared<vulkan::Runtime>(0, lowered));
    vulkan::Runtime::install(limited_.back());
  }

  static testing::AssertionResult agrees(const Arrays& inputs,
                                         const std::function<Values(const Values&)>& function,
                                         Tolerance tolerance = {}) {
    const Graph graph = graph_of(inputs, function);
    return all_close(run_in(Session(Device::vulkan()), graph, inputs), ops::evaluate(graph, inputs),
                     tolerance);
  }

  /// Numbers from 2^-range to 2^range, and among the first each pair of special values.
  std::array<Array, 2> float_pairs(DType dtype, int range) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const std::vector<double> special = {0, -0.0, 1, -3, kInfinity, -kInfinity, std::nan("")};
    std::array<std::vector<double>, 2> values;
    for (std::size_t i = 0; i < 4001; ++i) {
      for (std::vector<double>& each : values) {
        each.push_back(std::ldexp(random.real(1, 2) * random.pick<int>({-1, 1}),
                                  static_cast<int>(random.integer(-range, range))));
      }
      if (i >= special.size() * special.size()) continue;
      values[0].back() = special[i / special.size()];
      values[1].back() = special[i % special.size()];
    }
    return {array_of({4001}, values[0], dtype), array_of({4001}, values[1], dtype)};
  }

  /// Integers of every length, of both signs.
  Array integers(DType dtype) {
    Array array = Array::empty({1001}, dtype);
    for (int64_t& value : std::span(static_cast<int64_t*>(array.data()), array.size())) {
      const auto bits = static_cast<std::uint64_t>(random.integer(0, UINT32_MAX)) << 32;
      value = (static_cast<int64_t>(bits) | random.integer(0, UINT32_MAX)) >> random.integer(0, 63);
    }
    return array;
  }

  Random random{1};

 private:
  std::shared_ptr<vulkan::Runtime> whole_;
  std::vector<std::shared_ptr<vulkan::Runtime>> limited_;
};

TEST_F(Vulkan, AValidationMessageIsAnError) {
  if (std::getenv("ADJOIN_VULKAN_VALIDATE") == nullptr) GTEST_SKIP() << "validation is off";
  const vulkan::Api& api = vulkan::api();
  // A fence has no such flag, but a driver does not look.
  EXPECT_THROW(
      vulkan::create(vulkan::Runtime::open(0)->handle(), api.CreateFence, api.DestroyFence,
                     {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, nullptr, 0x100}, "make a fence"),
      InternalError);
}

TEST_F(Vulkan, SpelledOutArithmeticIsCorrectlyRounded) {
  const bool has_f64 = abilities().f64;
  limit("own_rounding=0");
  for (const auto& [dtype, range] : {std::pair(F32, 60), std::pair(F64, 480)}) {
    if (dtype == F64 && !has_f64) continue;
    const auto [a, b] = float_pairs(dtype, range);
    const Array huge = Array::full({4001}, std::ldexp(1.75, dtype == F32 ? 127 : 1023), dtype);
    EXPECT_TRUE(agrees({a, b, huge}, [](const Values& x) {
      return Values{x[0] / x[1], sqrt(x[0]), x[0] % x[1], x[2] / x[0], (x[2] * -0.3) / x[2]};
    }));
    EXPECT_TRUE(
        agrees({a}, [](const Values& x) { return Values{round(x[0]), round(floor(x[0]) * 0.5)}; }));
  }
}

TEST_F(Vulkan, SpelledOutFmaKeepsFunctionsAccurate) {
  limit("own_rounding=0");
  EXPECT_TRUE(agrees({random.array({1001}, F32, 0.1, 80)},
                     [](const Values& x) { return Values{exp(x[0]), log(x[0]), sin(x[0] * 1e3)}; },
                     {.relative = 0x1p-21}));
}

TEST_F(Vulkan, SpelledOutHalvesConvertExactly) {
  limit("own_rounding=0");
  Array every_half = Array::empty({1 << 16}, F16);
  std::uint16_t bits = 0;
  for (Float16& half : every_half.mutable_span<Float16>()) half.bits = bits++;
  EXPECT_TRUE(agrees({every_half, float_pairs(F32, 28)[0]}, [](const Values& x) {
    // The product makes ties.
    return Values{astype(x[0], F32), astype(x[1], F16), astype(astype(x[0], F32) * 1.5, F16)};
  }));
}

TEST_F(Vulkan, WithoutF64OnlyGraphsThatComputeInItAreRefused) {
  limit("f64=0");
  const auto sine = [](const Values& x) { return Values{sin(x[0])}; };
  EXPECT_TRUE(agrees({random.array({101}, F32, -1e30, 1e30)}, sine, {.relative = 0x1p-21}));
  EXPECT_THROW(agrees({random.array({3}, F64)}, sine), UnsupportedError);
}

TEST_F(Vulkan, WithoutI64IntegersAreExactAllTheSame) {
  limit("i64=0");
  for (const DType dtype : {I64, U64}) {
    const Arrays inputs = {integers(dtype), integers(dtype),
                           random.array({1001}, F32, -1e19, 1e19)};
    EXPECT_TRUE(agrees(inputs, [&](const Values& x) {
      const Value count = bitwise_and(x[1], 63);
      return Values{(x[0] * x[1]) - x[0] + x[1],
                    floor_divide(x[0], x[1]),
                    x[0] % x[1],
                    maximum(x[0], x[1]),
                    less_equal(x[0], x[1]),
                    bitwise_left_shift(x[0], count),
                    bitwise_right_shift(x[0], count),
                    astype(x[0], F32),
                    astype(x[2], dtype),
                    astype(astype(x[0], I16), dtype),
                    sum(x[0])};
    }));
  }
  const auto look_up = [](const Values& x) { return Values{take(x[0], x[1])}; };
  const Array table = random.array({50, 6});
  EXPECT_TRUE(agrees({table, random.array({9}, I64, -50, 49)}, look_up));
  const Arrays outside = {table, array_of({1}, {0x1p32}, I64)};
  EXPECT_THROW(run_in(Session(Device::vulkan()), graph_of(outside, look_up), outside), IndexError);
}

TEST_F(Vulkan, WithoutNarrowStorageElementsShareWords) {
  limit("storage8=0,storage16=0,i16=0");
  for (const DType dtype : {Bool, I8, U16, F16}) {
    EXPECT_TRUE(agrees({random.array({7, 331}, dtype, -100, 100)}, [](const Values& x) {
      return Values{matrix_transpose(x[0]), max(reshape(x[0], {-1}))};
    })) << to_string(dtype);
  }
}

TEST_F(Vulkan, TasksSpreadOverThreeAxesOfWorkgroups) {
  limit("workgroups=5");
  const auto doubled = [](const Values& x) {
    return Values{x[0] * 2, sum(x[0], {.axes = Axes{1}})};
  };
  EXPECT_TRUE(agrees({random.array({43, 301}, I32, -99, 99)}, doubled));
  EXPECT_THROW(agrees({Array::full({1000, 1000}, 1, I32)}, doubled), UnsupportedError);
}

TEST_F(Vulkan, CopiesGoThroughStagingMemory) {
  limit("unified_memory=0");
  Array large = Array::empty({(5 << 20) + 3}, I32);
  std::iota(large.mutable_span<int>().begin(), large.mutable_span<int>().end(), 0);
  EXPECT_EQ(device_put(device_put(large, Device::vulkan()), Device::cpu()).to_vector<int>(),
            large.to_vector<int>());
  // A loop's slices are not aligned, and so are copied on the device.
  EXPECT_TRUE(agrees({random.array({5, 3}, I32)}, [](const Values& x) {
    const auto step = [](const Values& carry, const Values& row) {
      return ScanResult{{carry[0] + row[0]}, {carry[0] * row[0]}};
    };
    return scan(step, {x[0][0]}, {x[0]}).ys;
  }));
}

TEST_F(Vulkan, RunningOutOfMemoryIsAnErrorThatPasses) {
  limit("memory_bytes=3145728,buffer_bytes=2097152");
  const auto bytes = [](int64_t count) {
    return device_put(Array::empty({count}, U8), Device::vulkan());
  };
  EXPECT_THROW(bytes((2 << 20) + 1), MemoryError);
  std::optional<Array> held = bytes(2 << 20);
  EXPECT_THROW(bytes(2 << 20), MemoryError);
  held.reset();
  held = bytes(1 << 20);
  EXPECT_NO_THROW(bytes(1 << 20));
}

TEST_F(Vulkan, ThousandsOfArraysShareFewAllocationsAndNeverOverlap) {
  limit("allocations=2");
  std::vector<std::pair<Array, int>> arrays(500);
  const auto expect_intact = [](const std::pair<Array, int>& each) {
    if (each.first.size() == 0) return;
    const std::vector<int> values = device_put(each.first, Device::cpu()).to_vector<int>();
    EXPECT_EQ(std::ranges::count(values, each.second), each.first.size());
  };
  for (int i = 0; i < 3000; ++i) {
    auto& slot = arrays[random.integer(0, 499)];
    expect_intact(slot);
    slot = {device_put(Array::full({random.integer(1, 3000)}, i, I32), Device::vulkan()), i};
  }
  std::ranges::for_each(arrays, expect_intact);
  // The gaps join up again.
  arrays.clear();
  EXPECT_NO_THROW(vulkan::Runtime::open(0)->allocate(64 << 20));
}

TEST_F(Vulkan, ForeignMemoryIsAnErrorThatPasses) {
  const Arrays inputs = {device_put(random.array({8}), Device::vulkan())};
  const Program program = Session(Device::vulkan()).compile(graph_of(inputs, incremented));
  alignas(16) std::array<float, 8> on_host = {};
  const Arrays foreign = {Array::borrow(inputs[0].type(), on_host.data(), Device::vulkan())};
  EXPECT_THROW(program.run_positional(foreign), ArgumentError);
  EXPECT_NO_THROW(program.run_positional(inputs));
}

TEST_F(Vulkan, ALostDeviceStaysLostThoughTheDriverSaysSoOnce) {
  static const vulkan::Api real = vulkan::api();
  static const auto lost_wait = [](VkDevice device, VkFence fence) {
    real.WaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX);
    return VK_ERROR_DEVICE_LOST;
  };
  for (const bool is_in_wait : {false, true}) {
    limit("");
    const Arrays inputs = {device_put(random.array({8}), Device::vulkan())};
    const Program program = Session(Device::vulkan()).compile(graph_of(inputs, incremented));
    if (is_in_wait) {
      const Replaced polled(vulkan::api().GetFenceStatus, +lost_wait);
      const Replaced waited(vulkan::api().WaitForFences,
                            [](VkDevice device, std::uint32_t, const VkFence* fence, auto...) {
                              return lost_wait(device, *fence);
                            });
      EXPECT_THROW(program.run_positional(inputs), DeviceError);
    } else {
      const Replaced lost(vulkan::api().QueueSubmit, [](auto...) { return VK_ERROR_DEVICE_LOST; });
      EXPECT_THROW(program.run_positional(inputs), DeviceError);
    }
    EXPECT_THROW(program.run_positional(inputs), DeviceError);
    EXPECT_THROW(device_put(inputs[0], Device::cpu()), DeviceError);
    EXPECT_THROW(Session{Device::vulkan()}, DeviceError);
  }
}

TEST_F(Vulkan, CommandsAreRecordedOnceWithBarriersBetweenDependentSteps) {
  static int dispatches = 0;
  static int barriers = 0;
  static const vulkan::Api real = vulkan::api();
  const Replaced counted_dispatch(vulkan::api().CmdDispatch, [](auto... arguments) {
    ++dispatches;
    real.CmdDispatch(arguments...);
  });
  const Replaced counted_barrier(
      vulkan::api().CmdPipelineBarrier,
      [](VkCommandBuffer commands, VkPipelineStageFlags before, auto... rest) {
        if (before == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) ++barriers;
        real.CmdPipelineBarrier(commands, before, rest...);
      });
  const auto fresh_inputs = [&] { return Arrays{random.array({5}), random.array({5})}; };
  const Graph graph = graph_of(fresh_inputs(), [](const Values& x) {
    const Value left = -x[0];
    const Value right = abs(x[1]);
    return Values{left + right};
  });
  const Program program = Session(Device::vulkan()).compile(graph, {.optimize = false});
  dispatches = barriers = 0;
  // The results are kept, so each run has new addresses.
  std::vector<Arrays> results;
  for (int run = 0; run < 3; ++run) {
    const Arrays inputs = fresh_inputs();
    results.push_back(program.run_positional(inputs));
    EXPECT_TRUE(all_close(results.back(), ops::evaluate(graph, inputs)));
  }
  EXPECT_EQ(dispatches, 3);
  EXPECT_EQ(barriers, 1);
}

TEST_F(Vulkan, PipelinesComeBackFromTheDiskCache) {
  static std::size_t offered = 0;
  static const vulkan::Api real = vulkan::api();
  const std::string folder = testing::TempDir() + "adjoin-vulkan-" + std::to_string(getpid());
  const ScopedVariable setting("ADJOIN_CACHE_DIR", folder);
  const Session session(Device::vulkan());

  const Replaced watched(vulkan::api().CreatePipelineCache,
                         [](VkDevice device, const VkPipelineCacheCreateInfo* info, auto... rest) {
                           offered = info->initialDataSize;
                           return real.CreatePipelineCache(device, info, rest...);
                         });
  const Arrays inputs = {random.array({5})};
  const Graph graph = graph_of(inputs, [](const Values& x) { return Values{-x[0]}; });
  for (const bool is_kept : {false, true}) {
    EXPECT_TRUE(all_close(run_in(session, graph, inputs), ops::evaluate(graph, inputs)));
    EXPECT_EQ(offered > 0, is_kept);
  }
  std::filesystem::remove_all(folder);
}

TEST_F(Vulkan, HalfProductsUseCooperativeMatricesWhereTheDeviceHasThem) {
  if (std::getenv("ADJOIN_VULKAN_VALIDATE") != nullptr && abilities().is_software) {
    ASSERT_TRUE(abilities().target.f16_tile.exists()) << "see scripts/install_vulkan_tools.sh";
  }
  const auto expect_products = [&](DType dtype, bool in_tiles) {
    // Whole blocks, and then edges on every side with each operand transposed.
    const Arrays inputs = {random.array({64, 96}, dtype), random.array({96, 128}, dtype),
                           random.array({45, 37}, dtype), random.array({71, 45}, dtype)};
    const Graph graph = graph_of(inputs, [](const Values& x) {
      return Values{matmul(x[0], x[1]), matmul(matrix_transpose(x[2]), matrix_transpose(x[3]))};
    });
    const Session session(Device::vulkan());
    EXPECT_EQ(session.compile(graph).explain().find("cooperative") != std::string::npos, in_tiles);
    EXPECT_TRUE(all_close(run_in(session, graph, inputs), ops::evaluate(graph, inputs),
                          {.relative = dtype == F16 ? 0x1p-10 : 0x1p-7, .absolute = 1e-4}));
  };
  for (const DType dtype : {F16, BF16})
    expect_products(dtype, abilities().target.tile(dtype).exists());
  limit("tiles=0");
  expect_products(F16, false);
}

TEST_F(Vulkan, LimitsAreReadStrictly) {
  for (const char* text : {"f64", "f64=", "f64=no", "f64=-1", "f65=0", "f64=0,,"}) {
    vulkan::Abilities lowered = abilities();
    EXPECT_THROW(vulkan::apply_limits(lowered, text), ArgumentError) << text;
  }
}

TEST_F(Vulkan, ProductsGoWideIfTheTilesFailTheirCheck) {
  if (!abilities().target.f16_tile.exists()) GTEST_SKIP() << "the device has no f16 tiles";
  const Arrays inputs = {random.array({12, 20}), random.array({20, 28})};
  const auto product = [](const Values& x) -> Values { return {matmul(x[0], x[1])}; };
  const Arrays expected = ops::evaluate(graph_of(inputs, product), inputs);
  const auto jitted = [&](const CompileOptions& options) {
    return jit(product, Session(Device::vulkan(), {.precision = Precision::F16}),
               {.compile = options});
  };
  const auto says = [&](const CompileOptions& options, std::string_view text) {
    const Program program = jitted(options).program({inputs[0].type(), inputs[1].type()});
    return program.explain().find(text) != std::string::npos;
  };
  EXPECT_TRUE(says({}, "cooperative route"));

  limit("sound_tiles=0");
  for (const MatmulRouting policy : {MatmulRouting::Measured, MatmulRouting::Oscillation}) {
    EXPECT_TRUE(says({.matmul_routing = policy}, "wide route: the cooperative kernel failed"));
    EXPECT_FALSE(says({.matmul_routing = policy}, "cooperative matrices"));
  }
  EXPECT_TRUE(all_close(jitted({})(inputs), expected, {1e-5, 1e-5}));
  EXPECT_TRUE(says({.matmul_routing = MatmulRouting::Cooperative}, "cooperative matrices"));
  EXPECT_TRUE(says({.auto_widen = false}, "cooperative matrices"));

  limit("tiles=0");
  EXPECT_TRUE(says({}, "wide route: the device has no f16 tiles"));
}

TEST(Routing, ScoresOscillation) {
  EXPECT_DOUBLE_EQ(oscillation_score(Array({2, 2}, {1.0F, -2.0F, 4.0F, 1.0F})), 2);
  EXPECT_EQ(oscillation_score(Array::full({1}, 3)), 0);
}

}  // namespace
}  // namespace adjoin::test
