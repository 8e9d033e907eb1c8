// Reads a folder as the `transformers` package saves it.
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numbers>
#include <system_error>

#include "adjoin/weights.hpp"
#include "generation/checkpoint.hpp"

namespace adjoin::generation {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostSettingsBytes = 1 << 20;

/// Empty if there is no such file.
std::optional<std::string> read_text(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file && errno == ENOENT) return std::nullopt;
  std::string text(kMostSettingsBytes + 1, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) {
    refuse<FileError>(path, "cannot be read: {}", std::generic_category().message(errno));
  }
  if (text.size() > kMostSettingsBytes) {
    refuse<FormatError>(path, "expected at most {} bytes", kMostSettingsBytes);
  }
  return text;
}

/// What no setting can be, such as an object, becomes an empty list of lists.
MetadataValue value_of(const Json& json) {
  if (json.is_string()) return {json.get<std::string>()};
  if (json.is_boolean()) return {Array::full({}, json.get<bool>(), DType::Bool)};
  if (json.is_number_integer()) return {Array::full({}, json.get<int64_t>(), DType::I64)};
  if (json.is_number()) return {Array::full({}, json.get<double>(), DType::F64)};
  if (json.is_array() && std::all_of(json.begin(), json.end(),
                                     [](const Json& item) { return item.is_number_integer(); })) {
    return {Array({std::ssize(json)}, json.get<std::vector<int64_t>>())};
  }
  return {std::vector<MetadataValue>()};
}

/// Adds the entries of `object` that are not null.
void add_settings(Metadata::Values& values, const std::string& prefix, const Json& object) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) values[prefix + key] = value_of(value);
  }
}

/// The entries of a JSON object. Those of the rotary embedding start with "rope_parameters.".
std::optional<Metadata> read_settings(const std::string& path) {
  const std::optional<std::string> text = read_text(path);
  if (!text) return std::nullopt;
  Json json;
  try {
    json = Json::parse(*text);
  } catch (const Json::exception& error) {
    refuse<FormatError>(path, "expected JSON: {}", error.what());
  }
  if (!json.is_object()) refuse<FormatError>(path, "expected an object, got {}", json.type_name());
  Metadata::Values values;
  add_settings(values, "", json);
  // Version 5 of `transformers` renamed the object, and prefers the old name if it finds both.
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json& rope = json[key];
    if (rope.empty()) continue;
    if (!rope.is_object()) {
      refuse<FormatError>(path, "expected \"{}\" to be an object, got {}", key, rope.type_name());
    }
    add_settings(values, "rope_parameters.", rope);
    break;
  }
  return Metadata(std::move(values), path);
}

void refuse_variants(const std::string& path, const Metadata& settings) {
  if (const std::string name = settings.text("hidden_act", "silu"); name != "silu") {
    refuse<UnsupportedError>(path, "expected the activation silu, got {:?}", name);
  }
  if (settings.boolean("use_sliding_window", false)) {
    refuse<UnsupportedError>(path, "expected full attention, got \"use_sliding_window\"");
  }
  require_causal(path, settings, "is_causal");
  if (settings.contains("quantization_config")) {
    refuse<UnsupportedError>(path, "expected float weights, got a \"quantization_config\"");
  }
  for (const char* key : {"partial_rotary_factor", "rope_parameters.partial_rotary_factor"}) {
    if (settings.number(key, 1) == 1) continue;
    refuse<UnsupportedError>(path, "expected whole heads to be rotated, got {:?}", key);
  }
}

DecoderConfig config_of(const std::string& path, const Metadata& settings) {
  DecoderConfig config{.architecture = settings.text("model_type")};
  require_known_architecture(path, config.architecture);
  refuse_variants(path, settings);
  const auto size = [&](const std::string& key, std::optional<int64_t> fallback = std::nullopt) {
    return size_setting(path, settings, key, fallback);
  };
  config.vocabulary = size("vocab_size");
  config.width = size("hidden_size");
  config.layers = size("num_hidden_layers");
  config.heads = size("num_attention_heads");
  config.key_value_heads = size("num_key_value_heads", config.heads);
  config.head_width =
      size("head_dim", config.architecture == "qwen3" ? 128 : config.width / config.heads);
  config.hidden_width = size("intermediate_size");
  config.longest_context =
      size("max_position_embeddings", config.architecture == "llama" ? 2048 : 32768);
  return config;
}

std::vector<double> frequencies_of(const std::string& path, const Metadata& settings,
                                   const DecoderConfig& config) {
  const std::string rope = "rope_parameters.";
  const auto number = [&](const char* key) { return positive_setting(path, settings, rope + key); };
  const double base = positive_setting(path, settings, rope + "rope_theta",
                                       positive_setting(path, settings, "rope_theta", 10000));
  std::vector<double> frequencies = rope_frequencies(config.head_width, base);

  const std::string kind =
      settings.text(rope + "rope_type", settings.text(rope + "type", "default"));
  if (kind == "linear") {
    for (double& frequency : frequencies) frequency /= number("factor");
  } else if (kind == "llama3") {
    // A pair is slowed fully if it turns at most `fewest` times in the original context, and not at
    // all if it turns at least `most` times.
    const double fewest = number("low_freq_factor");
    const double most = number("high_freq_factor");
    const std::string key = "original_max_position_embeddings";
    const double original =
        positive_setting(path, settings, settings.contains(key) ? key : rope + key,
                         static_cast<double>(config.longest_context));
    for (double& frequency : frequencies) {
      const double turns = original * frequency / (2 * std::numbers::pi);
      if (turns >= most) continue;
      const double kept = turns <= fewest ? 0 : (turns - fewest) / (most - fewest);
      frequency *= kept + ((1 - kept) / number("factor"));
    }
  } else if (kind != "default" && kind != "dynamic") {  // That acts only past the longest context.
    refuse<UnsupportedError>(path, "expected the rope scaling linear, llama3 or dynamic, got {:?}",
                             kind);
  }
  return frequencies;
}

std::vector<Token> end_tokens_of(const Metadata& settings) {
  const auto found = settings.values().find("eos_token_id");
  if (found == settings.values().end()) return {};
  const Array* const list = std::get_if<Array>(&found->second.content);
  if (list != nullptr && !list->shape().empty()) return list->to_vector<Token>();
  return {settings.integer("eos_token_id")};
}

/// The one matrix may be stored under either name, or both. If the two differ, the model was tuned
/// with them apart, and `transformers` keeps them so.
void tie_embeddings(NamedArrays& tensors) {
  const auto output = tensors.find("lm_head.weight");
  if (output == tensors.end()) return;
  const Array& head = output->second;
  const auto [embeddings, is_new] = tensors.emplace("model.embed_tokens.weight", head);
  const Array& table = embeddings->second;
  if (is_new || (table.type() == head.type() &&
                 std::memcmp(table.data(), head.data(), head.size_bytes()) == 0)) {
    tensors.erase(output);
  }
}

}  // namespace

Checkpoint read_hugging_face_folder(const std::string& folder) {
  const std::string prefix = folder.ends_with('/') ? folder : folder + '/';
  const std::string path = prefix + "config.json";
  const std::optional<Metadata> settings = read_settings(path);
  if (!settings) refuse<FileError>(folder, "the folder has no config.json");
  Checkpoint checkpoint{config_of(path, *settings)};
  DecoderConfig& config = checkpoint.config;
  config.end_tokens =
      end_tokens_of(read_settings(prefix + "generation_config.json").value_or(Metadata()));
  if (config.end_tokens.empty()) config.end_tokens = end_tokens_of(*settings);
  checkpoint.norm_epsilon = positive_setting(path, *settings, "rms_norm_eps", 1e-6);

  NamedArrays tensors = load_weights(folder);
  // Early checkpoints store the frequencies, which follow from the settings.
  std::erase_if(tensors, [](const auto& entry) { return entry.first.ends_with(".inv_freq"); });
  if (settings->boolean("tie_word_embeddings", false)) {
    tie_embeddings(tensors);
  } else if (!tensors.contains("lm_head.weight")) {
    refuse<FormatError>(folder, "the tensor \"lm_head.weight\" is missing");
  }
  checkpoint.weights = checked_weights(folder, config, std::move(tensors), Naming::HuggingFace);
  checkpoint.frequencies = frequencies_of(path, *settings, config);
  return checkpoint;
}

}  // namespace adjoin::generation
