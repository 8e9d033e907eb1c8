// A file is a banner, comments, a line of sizes, and then a line for each entry. A symmetric or
// skew-symmetric one has one triangle, and the array form lists every element, by columns.
#include "adjoin/matrix_market.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "adjoin/session.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/source.hpp"
#include "ops/wide.hpp"
#include "sparse/patterns.hpp"

namespace adjoin::sparse {
namespace {

using formats::Source;

constexpr int64_t kLongestLine = 1 << 20;
/// Rows take memory whether or not the file mentions them, so a small file may claim only so many.
constexpr int64_t kMostUnlistedRows = int64_t{1} << 27;

/// The words of a file, a line at a time.
class Lines {
 public:
  explicit Lines(Source& source) : source_(source) {
    if (source.view({0, std::min<int64_t>(source.size(), 3)}) == "\xef\xbb\xbf") offset_ = 3;
  }

  /// Moves to the next line that has a word. Returns false at the end of the file.
  bool advance() {
    for (words_.clear(); words_.empty() && offset_ < source_.size();) split(take_line());
    return !words_.empty();
  }

  bool advance_past_comments() {
    while (advance()) {
      if (!words_[0].starts_with('%')) return true;
    }
    return false;
  }

  const std::vector<std::string_view>& words() const { return words_; }

  void require_words(std::size_t count, std::string_view what) const {
    if (words_.size() != count)
      refuse(fmt::format("expected {}, got {} words", what, words_.size()));
  }

  int64_t integer(std::size_t position, int64_t least, int64_t most, std::string_view what) const {
    int64_t number = 0;
    if (parse(words_[position], number) == std::errc() && number >= least && number <= most) {
      return number;
    }
    refuse(fmt::format("expected {} from {} to {}, got {}", what, least, most, quoted(position)));
  }

  double real(std::size_t position) const {
    double number = 0;
    if (parse(words_[position], number) == std::errc()) return number;
    // Fortran writes an exponent after a D, and one of three digits after no letter at all.
    std::string text = in_lower_case(words_[position]);
    std::ranges::replace(text, 'd', 'e');
    const std::size_t sign = text.find_first_of("+-", 1);
    if (sign != std::string::npos && text.find('e') == std::string::npos && text.find('.') < sign &&
        text.size() == sign + 4) {
      text.insert(sign, 1, 'e');
    }
    // The wider type takes numbers that round to 0 or infinity.
    const std::errc outcome = parse(text, number);
    long double wide = 0;
    if (outcome == std::errc()) return number;
    if (parse(text, wide) == std::errc()) return static_cast<double>(wide);
    refuse(fmt::format("expected a number, got {}", quoted(position)));
  }

  std::string quoted(std::size_t position) const {
    constexpr std::size_t kMostShown = 40;
    return fmt::format("{:?}", as_utf8(words_[position].substr(0, kMostShown)));
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    fail<FormatError>("{} is malformed at line {}: {}", source_.name(),
                      std::max<int64_t>(number_, 1), problem);
  }

 private:
  template <class Number>
  static std::errc parse(std::string_view word, Number& number) {
    if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    return end == word.data() + word.size() ? error : std::errc::invalid_argument;
  }

  /// A line ends with LF, CR or both.
  std::string_view take_line() {
    ++number_;
    const int64_t left = source_.size() - offset_;
    for (int64_t reach = 128; reach <= kLongestLine; reach *= 2) {
      const std::string_view text = source_.view({offset_, std::min(reach, left)});
      const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
      if (text.end() - end < 2 && reach < left) continue;
      const std::string_view line(text.begin(), end);
      offset_ += std::ssize(line) + (text.substr(line.size()).starts_with("\r\n") ? 2 : 1);
      return line;
    }
    refuse(fmt::format("expected a line of at most {} bytes", kLongestLine));
  }

  void split(std::string_view line) {
    const auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
    for (auto end = line.begin();;) {
      const auto begin = std::find_if_not(end, line.end(), is_blank);
      if (begin == line.end()) return;
      end = std::find_if(begin, line.end(), is_blank);
      words_.emplace_back(begin, end);
    }
  }

  Source& source_;
  int64_t offset_ = 0;
  int64_t number_ = 0;
  std::vector<std::string_view> words_;
};

struct Banner {
  bool is_dense = false;
  bool has_values = true;
  /// The factor from an entry to the one opposite: 0 if there is no symmetry.
  int mirror = 0;
};

Banner read_banner(Lines& lines) {
  if (!lines.advance() || !in_lower_case(lines.words()[0]).ends_with("%matrixmarket")) {
    lines.refuse("expected a first line that starts with %%MatrixMarket, in a file of plain text");
  }
  lines.require_words(5, "%%MatrixMarket, an object, a format, a field and a symmetry");
  const auto choice = [&](std::size_t position, const std::vector<std::string_view>& names) {
    const std::string word = in_lower_case(lines.words()[position]);
    std::string listed;
    for (const std::string_view name : names) {
      if (word == name) return name;
      listed.append(listed.empty() ? "" : ", ").append(name);
    }
    lines.refuse(fmt::format("expected one of {}; got {}", listed, lines.quoted(position)));
  };
  choice(1, {"matrix"});
  if (in_lower_case(lines.words()[3]) == "complex") {
    fail<UnsupportedError>("load_matrix_market: expected a real matrix, got a complex one");
  }
  const std::string_view field =
      choice(3, {"real", "double", "integer", "unsigned-integer", "pattern"});
  const std::string_view symmetry =
      choice(4, {"general", "symmetric", "skew-symmetric", "hermitian"});
  Banner banner{choice(2, {"coordinate", "array"}) == "array", field != "pattern"};
  if (symmetry != "general") banner.mirror = symmetry == "skew-symmetric" ? -1 : 1;
  if (banner.is_dense && !banner.has_values) lines.refuse("expected values in the array format");
  return banner;
}

class Reader {
 public:
  explicit Reader(Source& source) : lines_(source), banner_(read_banner(lines_)) {
    if (!lines_.advance_past_comments()) lines_.refuse("expected a line of sizes before the end");
    lines_.require_words(banner_.is_dense ? 2 : 3,
                         banner_.is_dense ? "rows and columns" : "rows, columns and entries");
    shape_ = {lines_.integer(0, 0, source.size() + kMostUnlistedRows, "a number of rows"),
              lines_.integer(1, 0, kLargestExtent, "a number of columns")};
    if (banner_.mirror != 0 && shape_[0] != shape_[1]) {
      lines_.refuse("expected a matrix with a symmetry to be square");
    }
    if (banner_.is_dense) {
      read_elements();
    } else {
      read_entries(lines_.integer(2, 0, kLargestExtent, "a number of entries"));
    }
    if (lines_.advance_past_comments()) lines_.refuse("there are more entries than the sizes say");
  }

  HostCSR matrix() const {
    const auto [pattern, summands] = assemble(rows_, columns_, shape_);
    const DType dtype = index_dtype(shape_, pattern.entries());
    return {Array({pattern.entries()}, sums_of(summands, values_)),
            to_array(pattern.col_idx, dtype), to_array(pattern.row_ptr, dtype), shape_};
  }

 private:
  void next_entry(std::size_t words, std::string_view what) {
    if (!lines_.advance_past_comments()) {
      lines_.refuse(fmt::format("the file ends after {} entries, fewer than the sizes say", read_));
    }
    lines_.require_words(words, what);
    ++read_;
  }

  void read_entries(int64_t count) {
    while (read_ < count) {
      next_entry(banner_.has_values ? 3 : 2,
                 banner_.has_values ? "a row, a column and a value" : "a row and a column");
      const int64_t row = lines_.integer(0, 1, shape_[0], "a row") - 1;
      const int64_t column = lines_.integer(1, 1, shape_[1], "a column") - 1;
      add(row, column, banner_.has_values ? lines_.real(2) : 1);
    }
  }

  void read_elements() {
    for (int64_t column = 0; column < shape_[1] && shape_[0] > 0; ++column) {
      const int64_t first = banner_.mirror == 0 ? 0 : column + (banner_.mirror < 0 ? 1 : 0);
      for (int64_t row = first; row < shape_[0]; ++row) {
        next_entry(1, "one value");
        if (const double value = lines_.real(0); value != 0) add(row, column, value);
      }
    }
  }

  void add(int64_t row, int64_t column, double value) {
    rows_.push_back(row);
    columns_.push_back(column);
    values_.push_back(value);
    if (banner_.mirror == 0 || row == column) return;
    rows_.push_back(column);
    columns_.push_back(row);
    values_.push_back(banner_.mirror * value);
  }

  Lines lines_;
  Banner banner_;
  Shape shape_;
  int64_t read_ = 0;
  Indices rows_;
  Indices columns_;
  std::vector<double> values_;
};

HostCSR load(Source source) {
  formats::refuse_placeholder(source);
  return Reader(source).matrix();
}

/// The fewest digits that read back as `number`.
template <class Number>
void append(std::string& text, Number number, char separator) {
  std::array<char, 32> digits{};
  text.append(digits.data(),
              std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  text.push_back(separator);
}

}  // namespace

HostCSR load_matrix_market(const std::string& path) { return load(Source(path)); }

HostCSR load_matrix_market(std::span<const std::byte> bytes) { return load(Source(bytes)); }

void save_matrix_market(const std::string& path, const HostCSR& matrix) {
  const auto on_host = [](const Array& array) { return device_put(array, Device::cpu()); };
  const Rows rows = checked_rows({on_host(matrix.col_idx), on_host(matrix.row_ptr)}, matrix.shape);
  require_values("save_matrix_market", matrix.values.type(), matrix.col_idx.type());
  const std::vector<double> values = ops::widen<double>(on_host(matrix.values));
  std::string text = fmt::format("%%MatrixMarket matrix coordinate real general\n{} {} {}\n",
                                 matrix.shape[0], matrix.shape[1], rows.entries());
  for (int64_t row = 0; row < rows.count(); ++row) {
    for (int64_t entry = rows.row_ptr[row]; entry < rows.row_ptr[row + 1]; ++entry) {
      append(text, row + 1, ' ');
      append(text, rows.col_idx[entry] + 1, ' ');
      append(text, values[entry], '\n');
    }
  }
  replace_file(path, {text});
}

}  // namespace adjoin::sparse
