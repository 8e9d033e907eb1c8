// Where the time of a program's runs goes.
#pragma once

#include <string>
#include <vector>

#include "adjoin/device.hpp"
#include "adjoin/export.hpp"

namespace adjoin {

/// In seconds, from the start of the first run that was timed.
struct Interval {
  double start = 0;
  double duration = 0;
};

struct ADJOIN_API StepProfile {
  /// What the step computes and what runs it, as in `Program::explain`.
  std::string description;
  std::string place;
  /// One for each run.
  std::vector<Interval> runs;

  double median_seconds() const;
};

/// What `Program::profile` measured.
struct Profile {
  std::string program;
  Device device;
  /// In the order in which they run.
  std::vector<StepProfile> steps;
};

/// A table of the steps' median times, the slowest first. Steps that read alike share a row.
ADJOIN_API std::string to_string(const Profile& profile);

/// Every step of every run, as JSON that Perfetto and chrome://tracing open.
ADJOIN_API std::string to_chrome_trace(const Profile& profile);

}  // namespace adjoin
