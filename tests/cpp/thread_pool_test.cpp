#include "exec/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

#include "base/cgroups.hpp"
#include "base/files.hpp"
#include "exec/available_threads.hpp"
#include "exec/lending_pool.hpp"
#include "support/processes.hpp"

namespace adjoin::exec {
namespace {

/// Whether a loop runs each task once, and never uses one thread number twice at a time.
bool runs_each_task_once(ThreadPool& pool, int64_t tasks) {
  std::vector<int> runs(tasks);
  std::vector<std::atomic<bool>> is_in_use(pool.threads());
  std::atomic<bool> has_clashed = false;
  pool.for_ranges(tasks, [&](int thread, int64_t begin, int64_t end) {
    if (is_in_use.at(thread).exchange(true) || begin >= end) has_clashed = true;
    for (int64_t task = begin; task < end; ++task) ++runs.at(task);
    is_in_use[thread] = false;
  });
  return !has_clashed && std::count(runs.begin(), runs.end(), 1) == tasks;
}

/// Returns only if all of the pool's threads take part. Each must start on its own share.
bool all_threads_meet(ThreadPool& pool) {
  std::atomic<int> arrived = 0;
  std::atomic<bool> is_own_share = true;
  pool.for_ranges(pool.threads(), [&](int thread, int64_t begin, int64_t /*end*/) {
    if (begin != thread) is_own_share = false;
    ++arrived;
    while (arrived < pool.threads()) std::this_thread::yield();
  });
  return is_own_share;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 3, 7}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 50; ++round) {
      for (const int64_t tasks : {0, 1, 2, 3, 5, 64, 1001}) {
        ASSERT_TRUE(runs_each_task_once(pool, tasks))
            << tasks << " tasks, " << threads << " threads";
      }
    }
  }
}

TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  ThreadPool pool(3);
  for (int round = 0; round < 20; ++round) {
    EXPECT_TRUE(all_threads_meet(pool));
    usleep(round * 100);
  }
}

TEST(ThreadPool, OthersFinishTheShareOfAThreadThatIsHeldUp) {
  ThreadPool pool(2);
  std::atomic<int64_t> done = 0;
  std::atomic<int64_t> done_by_caller = 0;
  pool.for_ranges(10, [&](int thread, int64_t begin, int64_t end) {
    done += end - begin;
    if (thread != 0) return;
    done_by_caller += end - begin;
    while (done < 10) std::this_thread::yield();
  });
  EXPECT_LE(done_by_caller, 1);
}

TEST(ThreadPool, OneThreadOrOneTaskStaysOnTheCaller) {
  for (const auto& [threads, tasks] : {std::pair{1, 100}, {4, 1}}) {
    std::thread::id runner;
    ThreadPool(threads).for_ranges(
        tasks, [&](int, int64_t, int64_t) { runner = std::this_thread::get_id(); });
    EXPECT_EQ(runner, std::this_thread::get_id());
  }
}

TEST(ThreadPool, ServesConcurrentAndNestedCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 200; ++round) {
        pool.for_ranges(4,
                        [&](int, int64_t, int64_t) { EXPECT_TRUE(runs_each_task_once(pool, 37)); });
      }
    });
  }
}

TEST(ThreadPool, StartsNewWorkersAfterFork) {
  auto pool = std::make_unique<ThreadPool>(3);
  ASSERT_TRUE(all_threads_meet(*pool));
  for (const bool child_uses_pool : {true, false}) {
    const int status = test::status_of_child([&] {
      const bool works = !child_uses_pool || all_threads_meet(*pool);
      pool.reset();
      return works;
    });
    EXPECT_EQ(status, 0);
  }
  EXPECT_TRUE(all_threads_meet(*pool));
}

TEST(AvailableThreads, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t mask{};
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(available_threads(), 1);
  }).join();
}

TEST(Cgroups, GiveTheTightestLimitsInEitherVersion) {
  std::string root = testing::TempDir() + "adjoin-cgroups-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  // An entry with no text is a folder.
  const std::vector<std::pair<std::string, std::string>> entries = {
      {"/cpu.max", "max 100000\n"},
      {"/pod", ""},
      {"/pod/cpu.max", "250000 100000\n"},
      {"/pod/memory.max", "8589934592\n"},
      {"/memory", ""},
      {"/memory/memory.limit_in_bytes", "1048576\n"},
      {"/pod/job", ""},
      {"/pod/job/memory.max", "max\n"},
      {"/pod/job/cpu.max", "800000 100000\n"},
      {"/cpu,cpuacct", ""},
      {"/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
      {"/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
      {"/cpu", ""},
      {"/cpu/cpu.cfs_quota_us", "-1\n"},
      {"/cpu/cpu.cfs_period_us", "100000\n"},
  };
  for (const auto& [path, text] : entries) {
    if (text.empty()) {
      mkdir((root + path).c_str(), S_IRWXU);
    } else {
      replace_file(root + path, {text});
    }
  }
  EXPECT_EQ(Cgroups({"0::/pod/job\n", root}).processor_quota(), 3);
  EXPECT_EQ(Cgroups({"0::/\n", root}).processor_quota(), std::nullopt);
  EXPECT_EQ(Cgroups({"5:cpuset:/pod\n3:cpu,cpuacct:/docker/unseen\n", root}).processor_quota(), 1);
  EXPECT_EQ(Cgroups({"3:cpu:/\n", root}).processor_quota(), std::nullopt);
  EXPECT_EQ(Cgroups({"", root}).processor_quota(), std::nullopt);
  EXPECT_EQ(Cgroups({"0::/pod/job\n", root}).memory_limit(), std::int64_t{8} << 30);
  EXPECT_EQ(Cgroups({"0::/\n", root}).memory_limit(), std::nullopt);
  EXPECT_EQ(Cgroups({"4:memory:/docker\n3:cpu:/\n", root}).memory_limit(), 1 << 20);
  for (std::size_t count = entries.size(); count > 0; --count) {
    std::remove((root + entries[count - 1].first).c_str());
  }
  rmdir(root.c_str());
}

TEST(LendingPool, MakesAnObjectOnlyWhenAllAreLent) {
  LendingPool<int> pool;
  int made = 0;
  const auto make = [&] { return std::make_unique<int>(++made); };
  for (int round = 0; round < 3; ++round) {
    const auto first = pool.borrow(make);
    const auto second = pool.borrow(make);
    EXPECT_NE(*first, *second);
  }
  EXPECT_EQ(made, 2);
}

}  // namespace
}  // namespace adjoin::exec
