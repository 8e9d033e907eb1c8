// A GGUF file is a magic string, a version, the counts of tensors and of keys, the keys with their
// values, a description of each tensor, and then, from a multiple of the alignment, the tensors.
#include "formats/gguf.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/integers.hpp"
#include "base/text.hpp"

namespace adjoin {
namespace formats {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr int64_t kUsualAlignment = 32;

/// What a count counts. It is believed only if the rest of the file has room for that many.
struct Counted {
  std::string_view name;
  int64_t least_bytes_each = 1;
  int64_t most = INT64_MAX;
};

// In memory these take many times their bytes in the file, hence the limits.
constexpr Counted kTensors{"tensors", 24, 1 << 20};
constexpr Counted kKeys{"keys", 13, 1 << 16};
constexpr Counted kLists{"lists within lists", 12, 1 << 20};
constexpr Counted kStrings{"strings within lists", 8, 1 << 24};
constexpr Counted kNameBytes{"bytes of a name", 1, 65535};
constexpr int kMostNesting = 16;
/// The format's own limit is 4, and it may rise.
constexpr std::uint32_t kMostAxes = 8;

/// The codes of metadata's types. The one after a string's is a list's.
constexpr std::uint32_t kString = 8;
constexpr std::array<std::optional<DType>, 13> kNumberTypes = {
    DType::U8,   DType::I8,    DType::U16,   DType::I16, DType::U32, DType::I32, DType::F32,
    DType::Bool, std::nullopt, std::nullopt, DType::U64, DType::I64, DType::F64};

/// The types of tensors, by code. Those that Adjoin has are the dtypes of the same names.
constexpr auto kTensorTypes = std::to_array<std::string_view>(
    {"f32",   "f16",        "q4_0",       "q4_1",       "q4_2",     "q4_3",     "q5_0",
     "q5_1",  "q8_0",       "q8_1",       "q2_k",       "q3_k",     "q4_k",     "q5_k",
     "q6_k",  "q8_k",       "iq2_xxs",    "iq2_xs",     "iq3_xxs",  "iq1_s",    "iq4_nl",
     "iq3_s", "iq2_s",      "iq4_xs",     "i8",         "i16",      "i32",      "i64",
     "f64",   "iq1_m",      "bf16",       "q4_0_4_4",   "q4_0_4_8", "q4_0_8_8", "tq1_0",
     "tq2_0", "iq4_nl_4_4", "iq4_nl_4_8", "iq4_nl_8_8", "mxfp4",    "nvfp4",    "q1_0"});

struct Entry {
  std::string name;
  TensorType type;
  /// Counted from the start of the tensors' bytes.
  Extent extent;
  int64_t described_at = 0;
};

/// Reads one file from its start.
class Reader {
 public:
  /// Reads as far as the end of the metadata.
  explicit Reader(Source& source) : source_(source) {
    read_version();
    tensor_count_ = count(kTensors);
    Metadata::Values values;
    for (int64_t left = count(kKeys); left > 0; --left) {
      const int64_t start = at_;
      std::string key = name("key");
      if (values.contains(key)) fail_at(start, "occurs twice");
      values.emplace(std::move(key), value());
      subject_.clear();
    }
    metadata_ = {std::move(values), source.name()};
  }

  Metadata& metadata() { return metadata_; }

  /// Reads the rest of the file.
  void add_tensors_to(NamedArrays& tensors) {
    const int64_t alignment = metadata_.integer("general.alignment", kUsualAlignment);
    if (alignment < 1 || alignment > UINT32_MAX) {
      fail<FormatError>("{} has a \"general.alignment\" of {}; expected 1 to 2^32 - 1",
                        source_.name(), alignment);
    }
    std::vector<Entry> entries;
    while (std::ssize(entries) < tensor_count_) entries.push_back(entry(alignment));
    const int64_t start = round_up(at_, alignment);
    require_apart(start, entries);
    for (const Entry& entry : entries) {
      if (tensors.contains(entry.name)) {
        source_.fail_at(entry.described_at, fmt::format("tensor {:?} occurs twice", entry.name));
      }
      tensors.emplace(entry.name, source_.map(start + entry.extent.offset, entry.type));
    }
  }

 private:
  void read_version() {
    if (!kMagic.starts_with(source_.view({0, std::min(std::ssize(kMagic), source_.size())}))) {
      fail_at(0, "lacks the magic string of a GGUF file");
    }
    take(std::ssize(kMagic), "magic string");
    const auto version = number<std::uint32_t>("version");
    if (version == 2 || version == 3) return;
    if (__builtin_bswap32(version) == 2 || __builtin_bswap32(version) == 3) {
      fail<UnsupportedError>("{} is a big-endian GGUF file; expected a little-endian one",
                             source_.name());
    }
    fail<UnsupportedError>("{} is of GGUF version {}; expected 2 or 3", source_.name(), version);
  }

  MetadataValue value() {
    const std::uint32_t type = value_type();
    if (type == kString) return {text()};
    if (const std::optional<DType> dtype = kNumberTypes[type]) return {numbers({{}, *dtype})};
    return list(1);
  }

  MetadataValue list(int depth) {
    if (depth > kMostNesting) fail_at(at_, fmt::format("nests more than {} deep", kMostNesting));
    const std::uint32_t type = value_type();
    if (const std::optional<DType> dtype = kNumberTypes[type]) {
      return {numbers({{count({"numbers", size_bytes(*dtype)})}, *dtype})};
    }
    if (type == kString) {
      std::vector<std::string> texts;
      for (int64_t left = count(kStrings, strings_); left > 0; --left) texts.push_back(text());
      return {std::move(texts)};
    }
    std::vector<MetadataValue> lists;
    for (int64_t left = count(kLists, lists_); left > 0; --left) lists.push_back(list(depth + 1));
    return {std::move(lists)};
  }

  std::uint32_t value_type() {
    const int64_t start = at_;
    const auto type = number<std::uint32_t>("type");
    if (type >= kNumberTypes.size()) fail_at(start, fmt::format("has the unknown type {}", type));
    return type;
  }

  Array numbers(const TensorType& type) {
    const Extent extent = take(size_bytes(type), "numbers");
    Array array = Array::empty(type.shape, type.dtype);
    source_.copy(extent, array.data());
    normalize_bools(array);
    return array;
  }

  Entry entry(int64_t alignment) {
    const int64_t start = at_;
    Entry entry{.name = name("tensor"), .described_at = start};
    const auto axes = number<std::uint32_t>("count of axes");
    if (axes > kMostAxes) {
      fail_at(start, fmt::format("has {} axes, and the limit is {}", axes, kMostAxes));
    }
    entry.type.shape.resize(axes);
    for (std::uint32_t axis = axes; axis > 0; --axis) {
      entry.type.shape[axis - 1] = number<int64_t>("extent");
    }
    entry.type.dtype = tensor_dtype(entry.name);
    const int64_t bytes = stored_bytes(source_, start, entry.type, subject_);
    const auto offset = number<std::uint64_t>("offset");
    if (offset % alignment != 0) {
      fail_at(start, fmt::format("has the offset {}, which is no multiple of the alignment, {}",
                                 offset, alignment));
    }
    constexpr std::uint64_t kBeyondAnyFile = std::uint64_t{1} << 62;
    if (offset >= kBeyondAnyFile) {
      fail_at(start, fmt::format("has the offset {}, which is out of range", offset));
    }
    entry.extent = {static_cast<int64_t>(offset), bytes};
    subject_.clear();
    return entry;
  }

  DType tensor_dtype(const std::string& tensor) {
    const auto code = number<std::uint32_t>("type");
    const std::string type =
        code < kTensorTypes.size() ? std::string(kTensorTypes[code]) : fmt::format("{}", code);
    try {
      return parse_dtype(type);
    } catch (const Error&) {
      fail<UnsupportedError>("{} holds the tensor {:?} of type {}, which Adjoin lacks",
                             source_.name(), tensor, type);
    }
  }

  void require_apart(int64_t start, std::vector<Entry>& entries) const {
    std::ranges::sort(entries, {}, [](const Entry& entry) {
      return std::pair(entry.extent.offset, entry.extent.bytes);
    });
    const Entry* previous = nullptr;
    for (const Entry& entry : entries) {
      source_.require({start + entry.extent.offset, entry.extent.bytes},
                      fmt::format("tensor {:?}", entry.name));
      if (previous != nullptr && entry.extent.offset < previous->extent.end()) {
        source_.fail_at(start + entry.extent.offset,
                        fmt::format("tensor {:?} overlaps {:?}", entry.name, previous->name));
      }
      previous = &entry;
    }
  }

  /// The name of a key or a tensor, which errors then mention.
  std::string name(std::string_view kind) {
    const int64_t start = at_;
    std::string name = text(kNameBytes);
    subject_ = fmt::format("{} {:?}", kind, name);
    if (!is_utf8(name)) fail_at(start, "is not UTF-8");
    return name;
  }

  std::string text(const Counted& bytes = {"bytes of text"}) {
    return std::string(source_.view(take(count(bytes), bytes.name)));
  }

  int64_t count(const Counted& counted) {
    int64_t total = 0;
    return count(counted, total);
  }

  /// The limit applies to `total`, which gains the count.
  int64_t count(const Counted& counted, int64_t& total) {
    const int64_t start = at_;
    const auto claimed = number<std::uint64_t>("count");
    if (std::cmp_greater(claimed, counted.most - total)) {
      fail_at(start, fmt::format("counts {} {}, and the limit is {}", claimed, counted.name,
                                 counted.most));
    }
    if (std::cmp_greater(claimed, (source_.size() - at_) / counted.least_bytes_each)) {
      fail<FormatError>("{} is truncated at byte {}: {} counts {} {} at byte {}", source_.name(),
                        source_.size(), subject(), claimed, counted.name, start);
    }
    total += static_cast<int64_t>(claimed);
    return static_cast<int64_t>(claimed);
  }

  template <class Number>
  Number number(std::string_view what) {
    Number number = 0;
    source_.view(take(sizeof number, what)).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

  Extent take(int64_t bytes, std::string_view what) {
    const Extent extent{at_, bytes};
    if (bytes > source_.size() - at_) {
      source_.require(extent, fmt::format("the {} of {}", what, subject()));
    }
    at_ = extent.end();
    return extent;
  }

  std::string_view subject() const {
    return subject_.empty() ? std::string_view("the header") : subject_;
  }

  [[noreturn]] void fail_at(int64_t offset, std::string_view predicate) const {
    source_.fail_at(offset, fmt::format("{} {}", subject(), predicate));
  }

  Source& source_;
  int64_t at_ = 0;
  /// The key or the tensor that is being read, if any.
  std::string subject_;
  int64_t strings_ = 0;
  int64_t lists_ = 0;
  int64_t tensor_count_ = 0;
  Metadata metadata_;
};

/// The place of a file among the parts of a model. The first part holds the model's metadata.
struct Part {
  int64_t index = 0;
  int64_t count = 1;

  static Part of(const Metadata& metadata) {
    // Merging a model's parts leaves a count of 0.
    const int64_t count = metadata.integer("split.count", 1);
    return count > 1 ? Part{metadata.integer("split.no"), count} : Part{};
  }

  /// Counted from 1, as names do.
  std::uint64_t number() const { return static_cast<std::uint64_t>(index) + 1; }
  std::string ending() const { return fmt::format("-{:05}-of-{:05}.gguf", number(), count); }
  bool operator==(const Part&) const = default;
};

/// The path of the part with `index`, of the model whose `part` is `source`.
std::string path_of_part(const Source& source, Part part, int64_t index) {
  const std::string& path = source.path();
  if (!path.ends_with(part.ending())) {
    fail<FormatError>("{} is a part of a split model, and so must be a file whose name ends in {}",
                      source.name(), part.ending());
  }
  return path.substr(0, path.size() - part.ending().size()) + Part{index, part.count}.ending();
}

/// Calls `use` with a reader of the part with `index`.
template <class Use>
void with_part(const Source& source, Part part, int64_t index, Use use) {
  Source file(path_of_part(source, part, index));
  refuse_placeholder(file);
  Reader reader(file);
  if (const Part found = Part::of(reader.metadata()); found != Part{index, part.count}) {
    fail<FormatError>("{} calls itself part {} of {}", file.name(), found.number(), found.count);
  }
  use(reader);
}

}  // namespace

bool is_gguf(Source& source) {
  return source.size() >= std::ssize(kMagic) && source.view({0, std::ssize(kMagic)}) == kMagic;
}

Gguf read_gguf(Source& source) {
  Gguf model;
  Reader given(source);
  const Part part = Part::of(given.metadata());
  const auto add = [&](Reader& reader) {
    reader.add_tensors_to(model.tensors);
    if (Part::of(reader.metadata()).index == 0) model.metadata = std::move(reader.metadata());
  };
  if (part.count == 1) {
    add(given);
    return model;
  }
  for (int64_t index = 0; index < part.count; ++index) with_part(source, part, index, add);
  const int64_t found = std::ssize(model.tensors);
  if (const int64_t stated = model.metadata.integer("split.tensors.count", found);
      stated != found) {
    fail<FormatError>("{} is a part of a model of {} tensors, but its parts hold {}", source.name(),
                      stated, found);
  }
  return model;
}

Metadata read_gguf_metadata(Source& source) {
  Metadata metadata = std::move(Reader(source).metadata());
  if (const Part part = Part::of(metadata); part.index != 0) {
    with_part(source, part, 0, [&](Reader& first) { metadata = std::move(first.metadata()); });
  }
  return metadata;
}

}  // namespace formats

Gguf load_gguf(const std::string& path) {
  formats::Source source(path);
  formats::refuse_placeholder(source);
  return formats::read_gguf(source);
}

Gguf load_gguf(std::span<const std::byte> bytes) {
  formats::Source source(bytes);
  formats::refuse_placeholder(source);
  return formats::read_gguf(source);
}

}  // namespace adjoin
