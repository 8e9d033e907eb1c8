// Finds the files of a checkpoint, and has each read by its format's reader.
#include "adjoin/weights.hpp"

#include "adjoin/session.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "formats/npy.hpp"
#include "formats/safetensors.hpp"
#include "formats/source.hpp"
#include "formats/zip.hpp"

namespace adjoin {
namespace {

using formats::Source;

NamedArrays read_file(Source source) {
  formats::refuse_placeholder(source);
  return formats::is_zip(source) ? formats::read_npz(source) : formats::read_safetensors(source);
}

NamedArrays read_shards(const std::string& index_path) {
  Source index(index_path);
  formats::refuse_placeholder(index);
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

std::string checkpoint_in(const std::string& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    std::string path = fmt::format("{}/{}", folder, name);
    if (kind_at(path) != PathKind::Nothing) return path;
  }
  fail<FileError>("the folder '{}' holds neither model.safetensors nor its index", folder);
}

}  // namespace

NamedArrays load_weights(const std::string& path) {
  const std::string file = kind_at(path) == PathKind::Folder ? checkpoint_in(path) : path;
  return file.ends_with(".json") ? read_shards(file) : read_file(Source(file));
}

NamedArrays load_weights(std::span<const std::byte> bytes) { return read_file(Source(bytes)); }

void save_weights(const std::string& path, const NamedArrays& weights, const SaveOptions& options) {
  NamedArrays on_host;
  for (const auto& [name, array] : weights) on_host[name] = device_put(array, Device::cpu());
  formats::write_safetensors(path, on_host, options.metadata);
}

}  // namespace adjoin
