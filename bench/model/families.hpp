// What a config's model_type implies: the parts that no setting tells of, and transformers' defaults.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lowmm::bench {

struct Family {
  enum Trait : uint16_t {
    ungated = 1,      // its MLPs have no gate
    encoder = 2,      // it has no output head
    tied = 4,         // the head is the embedding, unless the config says otherwise
    shared_gate = 8,  // a sigmoid gate weighs the shared expert
    gemma4 = 16,      // the global layers have heads of their own, and a dense MLP runs beside the experts
    sliding_kv = 32,  // the sliding layers have twice the key heads
    sigmoid_router = 64,  // these two are rules of Routing, in place of a softmax over all experts
    topk_softmax = 128,
    gpt_oss = 256,  // its experts have biases, and the interleaved swiglu_oai
  };

  // 0 where transformers has no default, or derives it from the other sizes.
  struct Sizes {
    int hidden, layers, heads, kv_heads, head_dim, intermediate, vocabulary;
  };

  std::string_view type;
  int traits = 0;
  Sizes sizes{};
  std::string_view more{};  // further defaults, as the members of a JSON object

  bool is(Trait trait) const { return (traits & trait) != 0; }
  std::string defaults() const;  // a JSON object
};

// Null for a type that is not known. A config with no type is taken as a decoder like Llama, with no
// defaults.
const Family* find_family(std::string_view model_type);

}  // namespace lowmm::bench
