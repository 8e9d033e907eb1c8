// A safetensors file is the length of a header, the header, which is a JSON object, and then the
// tensors' bytes. The header gives each tensor a dtype, a shape and a range of those bytes.
#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/array_bytes.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"
#include "base/text.hpp"

namespace adjoin::formats {
namespace {

using Json = nlohmann::json;

constexpr Extent kLength{0, 8};
/// The format's own limit.
constexpr int64_t kMostJsonBytes = 100'000'000;
/// A header nests three deep. Without a limit, each byte of one could cost an allocation.
constexpr int kMostNesting = 16;
/// Enough for a million tensors. A parsed value takes many times the bytes of its text.
constexpr int64_t kMostJsonValues = 1 << 23;
/// As in NumPy.
constexpr std::size_t kMostAxes = 64;
constexpr const char* kMetadata = "__metadata__";

struct Code {
  DType dtype;
  std::string_view name;
};

constexpr auto kCodes = std::to_array<Code>({{DType::Bool, "BOOL"},
                                             {DType::I8, "I8"},
                                             {DType::I16, "I16"},
                                             {DType::I32, "I32"},
                                             {DType::I64, "I64"},
                                             {DType::U8, "U8"},
                                             {DType::U16, "U16"},
                                             {DType::U32, "U32"},
                                             {DType::U64, "U64"},
                                             {DType::F16, "F16"},
                                             {DType::BF16, "BF16"},
                                             {DType::F32, "F32"},
                                             {DType::F64, "F64"},
                                             {DType::C64, "C64"}});

void limit_structure(const Source& source, int64_t offset, std::string_view text) {
  int64_t depth = 0;
  int64_t values = 1;
  bool is_quoted = false;
  for (int64_t at = 0; at < std::ssize(text); ++at) {
    const char byte = text[at];
    if (byte == '"') is_quoted = !is_quoted;
    if (is_quoted) {
      if (byte == '\\') ++at;
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > kMostNesting) {
      source.fail_at(offset + at, fmt::format("JSON nests more than {} deep", kMostNesting));
    } else if ((byte == ',' || byte == '[' || byte == '{') && ++values > kMostJsonValues) {
      source.fail_at(offset + at, fmt::format("JSON has more than {} values", kMostJsonValues));
    }
  }
}

Json read_object(Source& source, Extent extent) {
  if (extent.bytes < 0 || extent.bytes > kMostJsonBytes) {
    source.fail_at(0, fmt::format("expected at most {} bytes of JSON, got {}", kMostJsonBytes,
                                  static_cast<std::uint64_t>(extent.bytes)));
  }
  source.require(extent, "header");
  const std::string_view text = source.view(extent);
  limit_structure(source, extent.offset, text);
  Json object;
  try {
    object = Json::parse(text);
  } catch (const Json::parse_error& error) {
    source.fail_at(extent.offset + static_cast<int64_t>(error.byte) - 1, "expected JSON");
  } catch (const Json::out_of_range&) {
    source.fail_at(extent.offset, "the JSON holds a number that is out of range");
  }
  if (!object.is_object()) source.fail_at(extent.offset, "expected a JSON object");
  return object;
}

/// Null unless `object` is an object with that key.
const Json& member(const Json& object, const char* key) {
  static const Json absent;
  return object.contains(key) ? object.at(key) : absent;
}

struct Entry {
  std::string name;
  TensorType type;
  /// Counted from the end of the header.
  Extent extent;
};

Entry entry_of(const Source& source, const std::string& name, const Json& description) {
  const auto refuse = [&](std::string_view problem) {
    source.fail_at(kLength.end(), fmt::format("tensor {:?} {}", name, problem));
  };
  const auto sizes = [&](const char* key) {
    const Json& list = member(description, key);
    const auto is_size = [](const Json& item) {
      return item.is_number_unsigned() && item.get<int64_t>() >= 0;
    };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
      refuse(fmt::format("needs '{}', a list of integers that are not negative", key));
    }
    if (list.size() > kMostAxes) {
      refuse(
          fmt::format("has {} numbers in '{}', and the limit is {}", list.size(), key, kMostAxes));
    }
    return list.get<std::vector<int64_t>>();
  };

  const Json& dtype = member(description, "dtype");
  if (!dtype.is_string()) refuse("needs 'dtype', a string");
  const auto* code = std::ranges::find(kCodes, dtype.get<std::string>(), &Code::name);
  if (code == kCodes.end()) {
    fail<UnsupportedError>("{} holds the tensor {:?} of dtype {:?}, which Adjoin lacks",
                           source.name(), name, dtype.get<std::string>());
  }
  const TensorType type{sizes("shape"), code->dtype};
  const int64_t bytes = stored_bytes(source, kLength.end(), type, fmt::format("tensor {:?}", name));
  const std::vector<int64_t> range = sizes("data_offsets");
  if (range.size() != 2 || range[1] - range[0] != bytes) {
    refuse(fmt::format("is {}, and so needs two 'data_offsets' that are {} apart, got {}",
                       to_string(type), bytes, to_string(range)));
  }
  return {name, type, {range[0], bytes}};
}

/// The format has the tensors cover the data exactly, which also exposes a name given twice.
void require_tiling(const Source& source, int64_t start, std::vector<Entry>& entries) {
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::pair(entry.extent.offset, entry.extent.bytes);
  });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.extent.offset != covered) {
      source.fail_at(start + covered,
                     fmt::format("tensor {:?} {}", entry.name,
                                 entry.extent.offset < covered ? "overlaps another"
                                                               : "follows bytes of no tensor"));
    }
    source.require({start + covered, entry.extent.bytes}, fmt::format("tensor {:?}", entry.name));
    covered = entry.extent.end();
  }
  if (start + covered < source.size()) source.fail_at(start + covered, "expected the file's end");
}

Extent find_header(Source& source) {
  source.require(kLength, "header length");
  Extent header{kLength.end(), 0};
  source.copy(kLength, &header.bytes);
  return header;
}

const std::string& checked_text(const std::string& path, const std::string& text) {
  if (!is_utf8(text)) {
    fail<ArgumentError>("cannot write '{}': expected UTF-8 text, got {:?}", path, text);
  }
  return text;
}

}  // namespace

bool may_be_safetensors(Source& source) {
  if (source.size() <= kLength.end()) return true;
  const int64_t header_bytes = find_header(source).bytes;
  return (header_bytes >= 0 && header_bytes <= kMostJsonBytes) ||
         source.view({kLength.end(), 1}) == "{";
}

NamedArrays read_safetensors(Source& source) {
  const Extent header = find_header(source);
  const Json descriptions = read_object(source, header);

  std::vector<Entry> entries;
  for (const auto& item : descriptions.items()) {
    if (item.key() != kMetadata) entries.push_back(entry_of(source, item.key(), item.value()));
  }
  require_tiling(source, header.end(), entries);

  NamedArrays arrays;
  for (const Entry& entry : entries) {
    arrays[entry.name] = source.map(header.end() + entry.extent.offset, entry.type);
  }
  return arrays;
}

Metadata read_safetensors_metadata(Source& source) {
  const Json descriptions = read_object(source, find_header(source));
  const Json& texts = member(descriptions, kMetadata);
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (!texts.is_null() &&
      !(texts.is_object() && std::all_of(texts.begin(), texts.end(), is_text))) {
    source.fail_at(kLength.end(), fmt::format("expected an object of strings as {}", kMetadata));
  }
  Metadata::Values values;
  for (const auto& item : texts.items()) values[item.key()] = {item.value().get<std::string>()};
  return {std::move(values), source.name()};
}

std::map<std::string, std::string> read_shard_index(Source& source) {
  refuse_placeholder(source);
  const Json index = read_object(source, {0, source.size()});
  const Json& files = member(index, "weight_map");
  if (!files.is_object()) source.fail_at(0, "expected the object 'weight_map'");
  std::map<std::string, std::string> shards;
  for (const auto& item : files.items()) {
    const auto* file = item.value().get_ptr<const std::string*>();
    if (file == nullptr || file->find('/') != std::string::npos) {
      source.fail_at(0, fmt::format("expected the name of a file beside it for tensor {:?}, got {}",
                                    item.key(), item.value().dump()));
    }
    shards[item.key()] = *file;
  }
  return shards;
}

void write_safetensors(const std::string& path, const NamedArrays& host_arrays,
                       const std::map<std::string, std::string>& metadata) {
  if (host_arrays.contains(kMetadata)) {
    fail<ArgumentError>("cannot write '{}': the format reserves the name {}", path, kMetadata);
  }
  Json descriptions = Json::object();
  for (const auto& [key, text] : metadata) {
    descriptions[kMetadata][checked_text(path, key)] = checked_text(path, text);
  }

  // With the widest elements first, every tensor is aligned, and so can be mapped.
  std::vector<std::pair<std::string, Array>> ordered(host_arrays.begin(), host_arrays.end());
  std::ranges::sort(ordered, {}, [](const auto& item) {
    return std::pair(-size_bytes(item.second.dtype()), std::string_view(item.first));
  });
  std::vector<std::string_view> parts;
  int64_t offset = 0;
  for (const auto& [name, array] : ordered) {
    const auto* code = std::ranges::find(kCodes, array.dtype(), &Code::dtype);
    if (code == kCodes.end()) {
      fail<DTypeError>("cannot write '{}': safetensors has no type for {:?}, which is {}", path,
                       name, to_string(array.dtype()));
    }
    descriptions[checked_text(path, name)] = {
        {"dtype", code->name},
        {"shape", array.shape()},
        {"data_offsets", {offset, offset + array.size_bytes()}}};
    parts.push_back(bytes_of(array));
    offset += array.size_bytes();
  }

  std::string header = descriptions.dump();
  const int64_t length = round_up(std::ssize(header), kLength.bytes);
  if (length > kMostJsonBytes) {
    fail<ArgumentError>("cannot write '{}': its header would take {} bytes, and the limit is {}",
                        path, length, kMostJsonBytes);
  }
  header.resize(length, ' ');
  const std::string_view length_bytes(reinterpret_cast<const char*>(&length), kLength.bytes);
  parts.insert(parts.begin(), {length_bytes, header});
  replace_file(path, parts);
}

}  // namespace adjoin::formats
