// Many threads, forks at bad moments, and cancelled calls.
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "support/devices.hpp"
#include "support/processes.hpp"

namespace adjoin::test {
namespace {

using Values = std::vector<Value>;

constexpr int64_t kWidth = 64;

/// x (a + b), in which the sum and its packing are work on parameters alone.
Graph projection() {
  Graph graph;
  const Value x = graph.input("x", {kWidth, kWidth});
  const Value a = graph.param("a", {kWidth, kWidth});
  graph.set_outputs({matmul(x, a + graph.param("b", {kWidth, kWidth}))});
  return graph;
}

Array square_of(double value) { return Array::full({kWidth, kWidth}, value); }

/// The sum of the two is 1, whatever `number` is.
NamedArrays weights(int number) { return {{"a", square_of(number)}, {"b", square_of(1 - number)}}; }

bool projects(const Program& program, int value) {
  return all_close(program.run({{"x", square_of(value)}})[0], square_of(1.0 * value * kWidth));
}

/// Each `number` gives another kernel.
bool compiles(const Session& session, int number) {
  Graph graph;
  graph.set_outputs({graph.input("x", {3}) * number});
  return has_values(run_in(session, graph, {array_of({3}, {1, 0, -1})})[0],
                    {1.0 * number, 0, -1.0 * number});
}

class Threads : public DeviceTest {};

TEST_P(Threads, EightRunOneProgramWhileOthersSetItsParametersAndCompile) {
  Program program = session().compile(projection());
  program.set_params(weights(0));
  std::atomic<int> chores_left = 2;
  std::vector<std::jthread> threads;
  for (int thread = 1; thread <= 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < 20 || chores_left > 0; ++round) {
        ASSERT_TRUE(projects(program, thread));
        std::this_thread::yield();
      }
    });
  }
  threads.emplace_back([&] {
    for (int round = 0; round < 30; ++round) program.set_params(weights(round));
    --chores_left;
  });
  threads.emplace_back([&] {
    for (int round = 0; round < 4; ++round) EXPECT_TRUE(compiles(session(), 2 + round));
    --chores_left;
  });
}

ADJOIN_TEST_ON_DEVICES(Threads);

TEST(Fork, AChildCompilesAndSetsParametersWhileOtherThreadsWereDoingSo) {
  const ScopedVariable no_cache("ADJOIN_CACHE_DIR", "");
  const Session session(Device::cpu(), {.threads = 2});
  Program program = session.compile(projection());
  program.set_params(weights(0));
  const Jitted doubled = jit([](const Values& x) { return Values{x[0] * 2}; }, session);
  const auto doubles = [&] { return has_values(doubled(array_of({1}, {4}))[0], {8}); };
  ASSERT_TRUE(doubles() && compiles(session, 2));

  const auto repeat = [](const std::function<void(int)>& chore) {
    return std::jthread([chore](const std::stop_token& stop) {
      for (int round = 0; !stop.stop_requested(); ++round) chore(round % 1000);
    });
  };
  const std::jthread compiler = repeat([&](int round) { compiles(session, 100 + round); });
  const std::jthread setter = repeat([&](int round) { program.set_params(weights(round)); });
  const std::jthread caller = repeat([&](int /*round*/) { doubles(); });
  for (int round = 0; round < 30; ++round) {
    const auto works = [&] {
      program.set_params(weights(round));
      return projects(program, 3) && doubles() && compiles(session, -2 - round);
    };
    ASSERT_EQ(status_of_child(works), 0);
  }
}

TEST(Fork, DoesNotWaitForAUsersKernelAndTheChildKeepsTheOldParameters) {
  static std::atomic<bool> should_block = false;
  static std::atomic<bool> is_blocked = false;
  static const CustomOp copy({
      .name = "blocking_copy",
      .infer = [](auto types, const Attributes&) { return std::vector{types[0]}; },
      .cpu =
          [](const CpuCall& call) {
            call.results[0].mutable_span<float>()[0] = call.operands[0].span<float>()[0];
            is_blocked = should_block.load();
            while (should_block) std::this_thread::yield();
          },
  });
  Graph graph;
  graph.set_outputs({copy({graph.param("w", {1})})[0] + graph.input("x", {1})});
  Program program = Session().compile(graph);
  const auto gives = [&](double value) {
    return has_values(program.run({{"x", array_of({1}, {0})}})[0], {value});
  };
  program.set_param("w", array_of({1}, {1}));
  should_block = true;
  std::thread setter([&] { program.set_param("w", array_of({1}, {2})); });
  while (!is_blocked) std::this_thread::yield();
  const int status = status_of_child([&] {
    should_block = false;
    const bool has_old = gives(1);
    program.set_param("w", array_of({1}, {3}));
    return has_old && gives(3);
  });
  should_block = false;
  setter.join();
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(gives(2));
}

/// Counts to its input, so never ends if that is negative. A long carry keeps it from being one
/// kernel.
Program counting(int64_t carry_length) {
  Graph graph;
  const Value end = graph.input("end", {}, DType::I64);
  const Value start = graph.constant(Array::full({}, 0, DType::I64));
  const Values last =
      while_loop([&](const Values& carry) { return not_equal(carry[0], end); },
                 [](const Values& carry) { return Values{carry[0] + 1, carry[1] + 1}; },
                 {start, graph.constant(Array::full({carry_length}, 0))});
  graph.set_outputs({max(last[1])});
  return Session().compile(graph);
}

std::vector<Array> count_to(const Program& program, int64_t end) {
  return program.run({{"end", Array::full({}, end, DType::I64)}});
}

TEST(Cancel, EndsAnEndlessLoopAndLeavesTheProgramUsable) {
  for (const int64_t carry_length : {1, 10'000}) {
    const Program program = counting(carry_length);
    int questions = 0;
    {
      const CancelScope scope([&] { return ++questions == 3; });
      EXPECT_THROW(count_to(program, -1), CancelledError);
      EXPECT_THROW(count_to(program, 1), CancelledError);
      const CancelScope inner(nullptr);
      EXPECT_TRUE(has_values(count_to(program, 4)[0], {4}));
    }
    EXPECT_EQ(questions, 3);
    EXPECT_TRUE(has_values(count_to(program, 5)[0], {5}));
  }
}

TEST(Cancel, PassesOnWhatTheFunctionThrowsAndLeavesOtherThreadsAlone) {
  const Program program = counting(1);
  const CancelScope scope([&]() -> bool {
    EXPECT_TRUE(has_values(count_to(program, 6)[0], {6}));
    throw std::out_of_range("too late");
  });
  EXPECT_THROW(count_to(program, -1), std::out_of_range);
  std::thread([&] { EXPECT_TRUE(has_values(count_to(program, 7)[0], {7})); }).join();
  EXPECT_THROW(Session().compile(projection()), std::out_of_range);
}

}  // namespace
}  // namespace adjoin::test
