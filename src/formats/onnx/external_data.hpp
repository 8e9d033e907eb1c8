// Tensors that a model keeps outside its own file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "adjoin/array.hpp"
#include "formats/onnx/message.hpp"

namespace adjoin::onnx {

/// The files beside a model that hold its tensors.
class ExternalData {
 public:
  struct Place {
    std::string location;
    std::int64_t offset = 0;
    std::optional<std::int64_t> length;

    /// Takes in one `StringStringEntryProto` of a tensor's `external_data`.
    void read_entry(Message entry);
  };

  /// The path is empty for a model in memory.
  explicit ExternalData(std::string model_path) : model_path_(std::move(model_path)) {}

  /// Throws a FormatError at `message` for a place outside the model's folder or outside its file,
  /// and for one that overlaps another tensor's without being the same.
  Array read(const Message& message, const std::string& name, const TensorType& type,
             const Place& place);

 private:
  /// The real path of the file, if it is in the model's folder.
  std::optional<std::string> resolve(const std::string& location) const;

  std::string model_path_;
  /// What has been read, by file and offset.
  std::map<std::string, std::map<std::int64_t, Array>> tensors_;
};

}  // namespace adjoin::onnx
