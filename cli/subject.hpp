// What a command works on: an ONNX model or a saved program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "adjoin/onnx.hpp"
#include "adjoin/saved_program.hpp"
#include "options.hpp"

namespace adjoin::cli {

class Subject {
 public:
  /// Tells the two apart by the file's first bytes.
  explicit Subject(const std::string& path);

  /// One of these is null.
  const Model* model() const { return model_ ? &*model_ : nullptr; }
  const SavedProgram* saved() const { return saved_ ? &*saved_ : nullptr; }

  const std::vector<ModelPort>& inputs() const { return model_ ? model_->inputs() : inputs_; }
  /// One that a saved program does not name goes by its position.
  const std::vector<ModelPort>& outputs() const { return model_ ? model_->outputs() : outputs_; }
  const NamedArrays& params() const { return model_ ? model_->params() : saved_->params; }

  /// That of `--precision`, or else that of a saved program, or else f32.
  Precision precision(const Options& options) const;
  /// A program that held weights only as halves has saved them as those.
  bool may_have_rounded_weights() const;

  /// With its weights as `--quantize` asks. `inputs` are an example.
  Subject quantized(const Options& options, const NamedArrays& inputs) const;

  /// What to compile for these inputs. If the elements of one determine a shape, they come from
  /// `read`, or from `inputs` if that is empty.
  SavedProgram for_inputs(const NamedArrays& inputs, Precision precision,
                          const InputReader& read = {}) const;

 private:
  std::optional<Model> model_;
  std::optional<SavedProgram> saved_;
  std::vector<ModelPort> inputs_;
  std::vector<ModelPort> outputs_;
};

}  // namespace adjoin::cli
