// The kernel IR's contract, as the CPU's machine code keeps it; and the caches of that code.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <limits>

#include "backends/cpu/code_generator.hpp"
#include "backends/cpu/jit.hpp"
#include "backends/cpu/loader.hpp"
#include "kernel/builder.hpp"
#include "support/devices.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Buffer;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Kernel;
using test::all_close;
using test::array_of;
using test::has_values;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Buffer input(DType dtype, int64_t elements) { return {Buffer::Space::Input, dtype, elements}; }
Buffer output(DType dtype, int64_t elements) { return {Buffer::Space::Output, dtype, elements}; }

/// The host, and the oldest processor of its kind, for which LLVM calls library functions.
std::vector<Target> runnable_targets() { return {host_target(), {.processor = "generic"}}; }

class CpuCode : public testing::TestWithParam<Target> {
 protected:
  static exec::IndexFault run(Builder& builder, const std::vector<void*>& arguments) {
    const Kernel kernel = builder.finish();
#ifdef __x86_64__
    // The host may be unable to run this, but it must compile.
    EXPECT_NE(generate_object(kernel, {.processor = "x86-64-v4", .vector_bytes = 64}), "");
#endif
    const auto function = load_object(generate_object(kernel, GetParam()));
    const std::shared_ptr<void> scratch = allocate_host(4096);
    exec::IndexFault fault;
    (*function)(arguments.data(), static_cast<std::byte*>(scratch.get()), &fault, 0, kernel.tasks);
    return fault;
  }

  /// `operation` on whole arrays, each as one vector.
  static Array apply(const std::vector<Array>& operands, DType result_dtype,
                     const std::function<Expr(const std::vector<Expr>&)>& operation) {
    const Array result = Array::empty(operands[0].shape(), result_dtype);
    std::vector<Buffer> buffers = {output(result_dtype, result.size())};
    std::vector<void*> arguments = {result.data()};
    for (const Array& operand : operands) {
      buffers.push_back(input(operand.dtype(), operand.size()));
      arguments.push_back(operand.data());
    }
    Builder builder(buffers);
    const Index lane = builder.lanes(static_cast<int>(result.size()));
    std::vector<Expr> values;
    for (int i = 1; i < buffers.size(); ++i) values.push_back(builder.load(i, lane));
    builder.store(0, lane, operation(values));
    run(builder, arguments);
    return result;
  }
};

INSTANTIATE_TEST_SUITE_P(For, CpuCode, testing::ValuesIn(runnable_targets()),
                         [](const auto& info) { return info.index == 0 ? "host" : "oldest"; });

/// One page between two that may not be touched.
class GuardedPage {
 public:
  GuardedPage() { mprotect(begin(), size_, PROT_READ | PROT_WRITE); }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;
  ~GuardedPage() { munmap(mapping_, 3 * size_); }

  std::uint8_t* begin() const { return static_cast<std::uint8_t*>(mapping_) + size_; }
  std::uint8_t* end() const { return begin() + size_; }

 private:
  int64_t size_ = sysconf(_SC_PAGESIZE);
  void* mapping_ = mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

TEST_P(CpuCode, AccessesTouchOnlyTheirLanes) {
  const GuardedPage source;
  const GuardedPage target;
  for (int i = 0; source.begin() + i < source.end(); ++i) source.begin()[i] = 1 + (i % 61);
  for (const auto& [dtype, lanes] : {std::pair{DType::F32, 3},
                                     {DType::F32, 7},
                                     {DType::F32, 32},
                                     {DType::U8, 13},
                                     {DType::F16, 5},
                                     {DType::F64, 3}}) {
    for (const int stride : {1, -1, 3}) {
      const int64_t elements = (std::abs(stride) * (lanes - 1)) + 1;
      const int64_t width = size_bytes(dtype);
      Builder builder({input(dtype, elements), output(dtype, elements)});
      const Index offset = builder.lanes(lanes) * stride + (stride < 0 ? elements - 1 : 0);
      builder.store(1, offset, builder.load(0, offset));
      const int64_t start = target.end() - target.begin() - (elements * width);
      std::memset(target.begin(), 0, target.end() - target.begin());
      run(builder, {source.begin() + start, target.begin() + start});
      for (int64_t i = 0; target.begin() + i < target.end(); ++i) {
        const bool is_lane = i >= start && (i - start) / width % stride == 0;
        ASSERT_EQ(target.begin()[i], is_lane ? source.begin()[i] : 0)
            << to_string(dtype) << " x " << lanes << ", stride " << stride << ", byte " << i;
      }
    }
  }
}

TEST_P(CpuCode, ReversesGathersAndScattersInLaneOrder) {
  const Array values = array_of({5}, {10, 11, 12, 13, 14});
  const Array places = array_of({5}, {3, 0, 3, 4, 0}, DType::I64);
  const Array result = Array::full({15}, 0);
  Builder builder({input(DType::F32, 5), input(DType::I64, 5), output(DType::F32, 15)});
  const Index lane = builder.lanes(5);
  const Index place = builder.index(builder.load(1, lane), {0, 4});
  builder.store(2, lane, builder.load(0, Index(4) - lane));
  builder.store(2, lane + 5, builder.load(0, place));
  builder.store(2, place + 10, builder.load(0, lane));
  run(builder, {values.data(), places.data(), result.data()});
  EXPECT_TRUE(has_values(result, {14, 13, 12, 11, 10, 13, 10, 13, 14, 10, 14, 0, 0, 12, 13}));
}

TEST_P(CpuCode, FloatOperationsAreExact) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    const Array a = array_of({7}, {kNan, 1, -0.0, 2.5, -3.5, 7.25, 0.0}, dtype);
    const Array b = array_of({7}, {1, kNan, 0.0, 2, 2, -kInfinity, -0.0}, dtype);
    const auto check = [&](Expr (*operation)(const std::vector<Expr>&),
                           const std::vector<double>& expected) {
      EXPECT_TRUE(all_close(apply({a, b}, dtype, operation), array_of({7}, expected, dtype)));
    };
    check([](auto& x) { return min(x[0], x[1]); }, {1, kNan, 0.0, 2, -3.5, -kInfinity, -0.0});
    check([](auto& x) { return max(x[0], x[1]); }, {1, kNan, 0.0, 2.5, 2, 7.25, -0.0});
    check([](auto& x) { return max(x[0], 0.0); }, {0, 1, 0.0, 2.5, 0, 7.25, 0.0});
    check([](auto& x) { return round(x[0]); }, {kNan, 1, -0.0, 2, -4, 7, 0.0});
    check([](auto& x) { return floor(x[0]); }, {kNan, 1, -0.0, 2, -4, 7, 0.0});
    check([](auto& x) { return x[0] % x[1]; }, {kNan, kNan, kNan, 0.5, -1.5, 7.25, kNan});
    check([](auto& x) { return select(not_equal(x[0], x[1]), -x[0], 9); },
          {kNan, -1, 9, -2.5, 3.5, -7.25, 9});

    // (1 + e)(1 - e) - 1 is -e² only if it is rounded once.
    const double e = dtype == DType::F32 ? 0x1p-20 : 0x1p-40;
    const std::vector<Array> near_one = {Array::full({3}, 1 + e, dtype),
                                         Array::full({3}, 1 - e, dtype)};
    EXPECT_TRUE(all_close(apply(near_one, dtype, [](auto& x) { return fma(x[0], x[1], -1); }),
                          Array::full({3}, -e * e, dtype)));
    EXPECT_TRUE(all_close(apply(near_one, dtype, [](auto& x) { return (x[0] * x[1]) - 1; }),
                          Array::full({3}, 0, dtype)));
  }
}

TEST_P(CpuCode, IntegerOperationsFollowTheirSign) {
  const auto mix = [](const std::vector<Expr>& x) {
    return (x[0] / x[1]) + (x[0] >> 6) + select(x[0] < x[1], x[0] % x[1], x[1]);
  };
  EXPECT_TRUE(has_values(
      apply({array_of({3}, {-7, 7, -128}, DType::I8), array_of({3}, {2, -2, 3}, DType::I8)},
            DType::I8, mix),
      {-5, -5, -46}));
  EXPECT_TRUE(has_values(
      apply({array_of({3}, {249, 7, 255}, DType::U8), array_of({3}, {2, 254, 1}, DType::U8)},
            DType::U8, mix),
      {129, 7, 3}));
}

TEST_P(CpuCode, ConvertsHalvesAndBools) {
  const std::vector<double> values = {1 + 0x1p-11, 1 + 0x3p-11, 65520, -0.0, 0x1p-24, kNan, -0.1};
  const Array halves = array_of({7}, test::to_doubles(array_of({7}, values)), DType::F16);
  EXPECT_TRUE(all_close(
      apply({array_of({7}, values)}, DType::F16, [](auto& x) { return convert(x[0], DType::F16); }),
      halves));
  const auto to_float = [](const std::vector<Expr>& x) { return convert(x[0], DType::F32); };
  EXPECT_TRUE(
      all_close(apply({halves}, DType::F32, to_float), array_of({7}, test::to_doubles(halves))));

  std::array<std::uint8_t, 5> bytes = {0, 1, 2, 255, 0};
  EXPECT_TRUE(
      has_values(apply({Array::borrow({{5}, DType::Bool}, bytes.data())}, DType::F32, to_float),
                 {0, 1, 1, 1, 0}));
}

TEST_P(CpuCode, VariablesFollowControlFlow) {
  constexpr int kTasks = 9;
  const Array result = Array::empty({kTasks}, DType::I64);
  Builder builder({output(DType::I64, kTasks)});
  const int scratch = builder.allocate(Buffer::Space::Private, DType::I64, 1);
  const Index task = builder.tasks(kTasks);
  const kernel::Variable a(builder.constant({DType::I64}, 1));
  const kernel::Variable b(builder.constant({DType::I64}, 2));
  builder.store(scratch, 0, a.get());
  builder.loop(2, task, [&](const Index& i) {
    builder.loop(i, 5, [&](const Index& j) {
      const Expr old = a.get();
      a.set(b.get());
      b.set(old);
      builder.when(builder.value(j) > 2, [&] { a.set((a.get() * 3) + builder.value(i)); });
    });
    builder.store(scratch, 0, builder.load(scratch, 0) + b.get());
  });
  builder.store(0, task, a.get() + builder.load(scratch, 0));
  run(builder, {result.data()});

  for (int64_t end = 0; end < kTasks; ++end) {
    int64_t first = 1;
    int64_t second = 2;
    int64_t total = first;
    for (int64_t i = 2; i < end; ++i) {
      for (int64_t j = i; j < 5; ++j) {
        std::swap(first, second);
        if (j > 2) first = (first * 3) + i;
      }
      total += second;
    }
    EXPECT_EQ(result.span<int64_t>()[end], first + total) << "task " << end;
  }
}

TEST_P(CpuCode, RecordsTheLaneThatFaults) {
  const Array indices = array_of({5}, {1, 2, 77, 3, 88}, DType::I64);
  for (const int lanes : {1, 2, 3, 5}) {
    Builder builder({input(DType::I64, 5)});
    const Expr index = builder.load(0, builder.lanes(lanes));
    builder.fault(index >= 10, index, builder.constant({DType::I64}, 10));
    const exec::IndexFault fault = run(builder, {indices.data()});
    EXPECT_EQ(std::tuple(fault.occurred, fault.index, fault.extent),
              lanes < 3 ? std::tuple(0, 0, 0) : std::tuple(1, 77, 10));
  }
}

/// A cache in a folder of its own, and a kernel that no other test has.
class CpuCaches : public testing::Test {
 protected:
  CpuCaches() {
    folder_ = testing::TempDir() + "adjoin-kernels-XXXXXX";
    mkdtemp(folder_.data());
  }
  ~CpuCaches() override { std::filesystem::remove_all(folder_); }

  static Kernel storing(int64_t number) {
    Builder builder({output(DType::I64, 1)});
    builder.store(0, 0, builder.constant({DType::I64}, number));
    return builder.finish();
  }

  std::shared_ptr<const exec::Executable> compile(const Kernel& kernel) const {
    return compile_kernels({&kernel, 1}, host_target(), cache(), 1).front();
  }

  static int64_t result_of(const std::shared_ptr<const exec::Executable>& executable) {
    int64_t result = 0;
    void* const address = &result;
    (*dynamic_cast<const CompiledKernel&>(*executable).function)(&address, nullptr, nullptr, 0, 1);
    return result;
  }

  DiskCache cache() const { return DiskCache(folder_); }
  const std::string& folder() const { return folder_; }

 private:
  std::string folder_;
};

TEST_F(CpuCaches, EqualKernelsShareCodeWhileItLives) {
  std::vector<Kernel> kernels;
  for (int i = 0; i < 12; ++i) kernels.push_back(storing(4100 + (i % 6)));
  auto executables = compile_kernels(kernels, host_target(), cache(), 3);
  for (int i = 0; i < 12; ++i) {
    EXPECT_EQ(result_of(executables[i]), 4100 + (i % 6));
    EXPECT_EQ(executables[i], executables[i % 6]);
  }
  EXPECT_EQ(compile(kernels[0]), executables[0]);

  const std::weak_ptr<const exec::Executable> watched = executables[0];
  executables.clear();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(result_of(compile(kernels[0])), 4100);
}

TEST_F(CpuCaches, ObjectsComeFromTheDiskUnlessDamaged) {
  const Kernel kernel = storing(4200);
  const std::string key = code_generator_signature(host_target()) + to_string(kernel);
  EXPECT_EQ(result_of(compile(kernel)), 4200);
  EXPECT_EQ(cache().load(key), generate_object(kernel, host_target()));

  // Another kernel's code under this key shows where the code came from.
  cache().store(key, generate_object(storing(4201), host_target()));
  EXPECT_EQ(result_of(compile(kernel)), 4201);

  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder())) {
    if (entry.is_regular_file()) std::filesystem::resize_file(entry, entry.file_size() / 2);
  }
  EXPECT_EQ(result_of(compile(kernel)), 4200);
}

TEST_F(CpuCaches, AnObjectThatCannotBeLinkedIsAnError) {
  EXPECT_THROW(load_object("not an object file"), DeviceError);
  EXPECT_EQ(result_of(compile(storing(4300))), 4300);
}

}  // namespace
}  // namespace adjoin::cpu
