// Finds the files of a checkpoint, and has each read by its format's reader.
#include "adjoin/weights.hpp"

#include <algorithm>

#include "adjoin/session.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "formats/gguf.hpp"
#include "formats/npy.hpp"
#include "formats/safetensors.hpp"
#include "formats/source.hpp"
#include "formats/zip.hpp"

namespace adjoin {
namespace {

using formats::Source;

enum class Format : std::uint8_t { Gguf, Npz, Safetensors };

Format format_of(Source& source) {
  formats::refuse_placeholder(source);
  if (formats::is_gguf(source)) return Format::Gguf;
  if (formats::is_zip(source)) return Format::Npz;
  if (formats::may_be_safetensors(source)) return Format::Safetensors;
  constexpr std::int64_t kShownBytes = 16;
  source.fail_at(0, fmt::format("expected a safetensors, GGUF or .npz file, got {:?}",
                                source.view({0, std::min(kShownBytes, source.size())})));
}

NamedArrays read_file(Source source) {
  const Format format = format_of(source);
  if (format == Format::Gguf) return formats::read_gguf(source).tensors;
  return format == Format::Npz ? formats::read_npz(source) : formats::read_safetensors(source);
}

Metadata read_metadata(Source source) {
  const Format format = format_of(source);
  if (format == Format::Gguf) return formats::read_gguf_metadata(source);
  return format == Format::Npz ? Metadata({}, source.name())
                               : formats::read_safetensors_metadata(source);
}

NamedArrays read_shards(const std::string& index_path) {
  Source index(index_path);
  const std::string folder = folder_prefix(index_path);
  std::map<std::string, NamedArrays> shards;
  NamedArrays weights;
  for (const auto& [name, file] : formats::read_shard_index(index)) {
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) shard->second = read_file(Source(folder + file));
    const auto found = shard->second.find(name);
    if (found == shard->second.end()) {
      fail<FormatError>("'{}{}' lacks the tensor {:?}, which {} places in it", folder, file, name,
                        index.name());
    }
    weights.insert(*found);
  }
  return weights;
}

/// The shards of a checkpoint all have the same metadata.
Metadata read_metadata_of_shards(const std::string& index_path) {
  Source index(index_path);
  const auto shards = formats::read_shard_index(index);
  if (shards.empty()) return {{}, index.name()};
  return read_metadata(Source(folder_prefix(index_path) + shards.begin()->second));
}

/// `path` itself, unless it is a folder.
std::string checkpoint_at(const std::string& path) {
  if (kind_at(path) != PathKind::Folder) return path;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    std::string file = fmt::format("{}/{}", path, name);
    if (kind_at(file) != PathKind::Nothing) return file;
  }
  fail<FileError>("the folder '{}' holds neither model.safetensors nor its index", path);
}

}  // namespace

NamedArrays load_weights(const std::string& path) {
  const std::string file = checkpoint_at(path);
  return file.ends_with(".json") ? read_shards(file) : read_file(Source(file));
}

NamedArrays load_weights(std::span<const std::byte> bytes) { return read_file(Source(bytes)); }

Metadata load_metadata(const std::string& path) {
  const std::string file = checkpoint_at(path);
  return file.ends_with(".json") ? read_metadata_of_shards(file) : read_metadata(Source(file));
}

Metadata load_metadata(std::span<const std::byte> bytes) { return read_metadata(Source(bytes)); }

void save_weights(const std::string& path, const NamedArrays& weights, const SaveOptions& options) {
  NamedArrays on_host;
  for (const auto& [name, array] : weights) on_host[name] = device_put(array, Device::cpu());
  formats::write_safetensors(path, on_host, options.metadata);
}

}  // namespace adjoin
