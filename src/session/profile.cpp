#include "adjoin/profile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.hpp"

namespace adjoin {
namespace {

constexpr double kMicroseconds = 1e6;

struct Row {
  std::string text;
  std::size_t first_step = 0;
  int count = 0;
  double seconds = 0;
};

std::vector<Row> rows_of(const Profile& profile) {
  std::vector<Row> rows;
  std::unordered_map<std::string, std::size_t> numbers;
  for (std::size_t i = 0; i < profile.steps.size(); ++i) {
    const StepProfile& step = profile.steps[i];
    const std::string text = fmt::format("[{}] {}", step.place, step.description);
    const auto [entry, is_new] = numbers.try_emplace(text, rows.size());
    if (is_new) rows.push_back({text, i + 1});
    ++rows[entry->second].count;
    rows[entry->second].seconds += step.median_seconds();
  }
  std::sort(rows.begin(), rows.end(), [](const Row& a, const Row& b) {
    return a.seconds != b.seconds ? a.seconds > b.seconds : a.first_step < b.first_step;
  });
  return rows;
}

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char character : as_utf8(text)) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20 || character == '"' || character == '\\') {
      result += fmt::format("\\u{:04x}", code);
    } else {
      result += character;
    }
  }
  return result + '"';
}

}  // namespace

double StepProfile::median_seconds() const {
  if (runs.empty()) return 0;
  std::vector<double> durations;
  durations.reserve(runs.size());
  for (const Interval& run : runs) durations.push_back(run.duration);
  std::sort(durations.begin(), durations.end());
  return (durations[(runs.size() - 1) / 2] + durations[runs.size() / 2]) / 2;
}

std::string to_string(const Profile& profile) {
  const std::vector<Row> rows = rows_of(profile);
  double total = 0;
  for (const Row& row : rows) total += row.seconds;
  std::string text = fmt::format("program {:?} on {}: {:.1f} us in a run\n", profile.program,
                                 to_string(profile.device), total * kMicroseconds);
  text += " share    total us  steps     each us  first\n";
  for (const Row& row : rows) {
    const double time = row.seconds * kMicroseconds;
    text += fmt::format("{:5.1f}% {:11.1f} {:6} {:11.1f} {:6}  {}\n",
                        total > 0 ? 100 * row.seconds / total : 0, time, row.count,
                        time / row.count, row.first_step, row.text);
  }
  return text;
}

std::string to_chrome_trace(const Profile& profile) {
  std::string text =
      fmt::format(R"({{"traceEvents": [{{"name": "process_name", "ph": "M", "pid": 1, )"
                  R"("args": {{"name": {}}}}})",
                  json_string(profile.program + " on " + to_string(profile.device)));
  for (std::size_t i = 0; i < profile.steps.size(); ++i) {
    const StepProfile& step = profile.steps[i];
    const std::string name = json_string(step.description);
    const std::string place = json_string(step.place);
    for (std::size_t run = 0; run < step.runs.size(); ++run) {
      text += fmt::format(
          ",\n"
          R"({{"name": {}, "ph": "X", "pid": 1, "tid": 1, "ts": {:.3f}, "dur": {:.3f}, )"
          R"("args": {{"step": {}, "run": {}, "place": {}}}}})",
          name, step.runs[run].start * kMicroseconds, step.runs[run].duration * kMicroseconds,
          i + 1, run + 1, place);
    }
  }
  return text + "]}\n";
}

}  // namespace adjoin
