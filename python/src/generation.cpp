// Decoders and samplers. The package's classes keep two threads out of one sequence or sampler.
#include "adjoin/generation.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"

namespace adjoin::python {

void bind_generation(nb::module_& module) {
  nb::class_<Sampler>(module, "Sampler").def("sample", [](Sampler& self, const Array& logits) {
    const Unlocked unlocked;
    return self.sample(logits);
  });
  module.def(
      "make_sampler",
      [](double temperature, std::optional<std::int64_t> top_k, double top_p, std::uint64_t seed) {
        return Sampler({temperature, top_k, top_p, seed});
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg());

  nb::class_<TokenSequence>(module, "TokenSequence")
      .def("tokens", &TokenSequence::tokens)
      .def("rewind", &TokenSequence::rewind)
      .def("feed", [](TokenSequence& self, const std::vector<Token>& tokens) {
        const Unlocked unlocked;
        return self.feed(tokens);
      });

  nb::class_<Decoder>(module, "Decoder")
      .def("context", &Decoder::context)
      .def("start", [](const Decoder& self) { return TokenSequence(self); })
      .def("program",
           [](const Decoder& self, std::int64_t count) {
             const Unlocked unlocked;
             return self.program(count);
           })
      .def("config", [](const Decoder& self) {
        const DecoderConfig& config = self.config();
        return nb::make_tuple(config.architecture, config.vocabulary, config.width, config.layers,
                              config.heads, config.key_value_heads, config.head_width,
                              config.hidden_width, config.longest_context,
                              nb::tuple(nb::cast(config.end_tokens)));
      });
  module.def(
      "load_decoder",
      [](const nb::bytes& path, const Session& session, std::optional<std::int64_t> context,
         bool int8_activations, std::optional<std::string_view> cache_dtype) {
        const std::string text = to_path(path);
        DecoderOptions options{context, int8_activations};
        if (cache_dtype) options.cache_dtype = parse_dtype(*cache_dtype);
        const Unlocked unlocked;
        return Decoder(text, session, options);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none());
}

}  // namespace adjoin::python
