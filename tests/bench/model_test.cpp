#include <fmt/core.h>

#include "cases/words.hpp"
#include "model/weights.hpp"
#include "support.hpp"

namespace lowmm::bench {
namespace {

class Model : public testing::Test {
 protected:
  std::vector<ModelWeight> weights() const { return distinct_weights(open_checkpoint(folder_.path())); }

  void save(const std::vector<TestTensor>& tensors, const std::string& file = "model.safetensors") const {
    folder_.write(file, safetensors(tensors));
  }

  // "name NxK" for each weight, or why there is none.
  std::string outcome() const {
    std::string text;
    const std::string refusal = refusal_of([&] {
      text =
          names_of(weights(), [](const ModelWeight& w) { return fmt::format("{} {}x{}", w.name, w.n, w.k); });
    });
    return text.empty() ? refusal : text;
  }

  std::vector<float> first_values() const {
    const ModelWeight weight = weights().at(0);
    const std::vector<std::byte> bytes = weight.read();
    std::vector<float> values(weight.n * weight.k);
    for (size_t i = 0; i < values.size(); ++i) values[i] = core::load(bytes.data(), weight.value_type(), i);
    return values;
  }

  TemporaryFolder folder_;
};

TEST_F(Model, EachShapeAppearsOnceWithItsValues) {
  for (const char* type : {"F32", "BF16", "F16"}) {
    save({{"a.weight", {2, 3}, type},
          {"b.weight", {2, 3}},
          {"b.bias", {2}},
          {"c.weight", {3, 2}},
          {"conv.weight", {2, 2, 2}},
          {"position_ids", {1, 9}, "I32"},
          {"empty.weight", {0, 4}}});
    EXPECT_EQ(outcome(), "a.weight 2x3, c.weight 3x2");
    EXPECT_EQ(first_values(), (std::vector<float>{1, -2, 3, 0.5F, -7, 1}));
  }
}

TEST_F(Model, Conv1dWeightsAreTransposedAndLinearOnesOfThatNameAreNot) {
  save({{"h.0.attn.c_attn.weight", {2, 6}, "F32", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
        {"h.0.mlp.c_fc.weight", {2, 8}},
        {"wpe.weight", {5, 2}},
        {"wte.weight", {11, 2}}});
  EXPECT_EQ(outcome(), "h.0.attn.c_attn.weight 6x2, h.0.mlp.c_fc.weight 8x2, wte.weight 11x2");
  EXPECT_EQ(first_values(), (std::vector<float>{0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11}));
  save({{"h.0.attn.c_attn.weight", {6, 2}}, {"h.0.mlp.c_proj.weight", {2, 8}}});
  EXPECT_EQ(outcome(), "h.0.attn.c_attn.weight 6x2, h.0.mlp.c_proj.weight 2x8");
}

TEST_F(Model, AnEmbeddingCountsOnlyAsTheTiedHead) {
  save({{"model.embed_tokens.weight", {9, 2}}, {"q.weight", {2, 2}}});
  const std::vector<std::pair<std::string, bool>> configs{
      {"\xEF\xBB\xBF{\r\n\"tie_word_embeddings\": true\r\n}", true},
      {R"({"tie_word_embeddings": null})", true},
      {R"({"tie_word_embeddings": false})", false},
      {utf16_file(uR"({"tie_word_embeddings": false})"), false},
      {R"({"text_config": {"tie_word_embeddings": false}})", false},
      {R"({"a": "\"\\", "limit": [NaN, Infinity, -Infinity], "tie_word_embeddings": false})", false},
      {R"({"text_config": {"tie_word_embeddings": false}, "tie_word_embeddings": true})", true},
      {R"({"model_type": "bert"})", false}};
  for (const auto& [config, tied] : configs) {
    folder_.write("config.json", config);
    EXPECT_EQ(outcome(), std::string(tied ? "model.embed_tokens.weight 9x2, " : "") + "q.weight 2x2")
        << config;
  }
  folder_.write("config.json", "{}");
  save({{"embed_tokens.weight", {9, 2}}, {"lm_head.weight", {8, 2}}});
  EXPECT_EQ(outcome(), "lm_head.weight 8x2");
}

TEST_F(Model, Fp8WeightsAreMultipliedByTheirScales) {
  const TestTensor ones{"q.weight", {130, 129}, "F8_E4M3", {1}};
  const std::vector<std::pair<TestTensor, std::vector<float>>> cases{
      {{"q.weight_scale", {}, "F32", {3}}, {3, 3, 3, 3}},
      {{"q.weight_scale", {130, 1}, "F16", {1, 2}}, {1, 1, 2, 2}},
      {{"q.weight_scale_inv", {2, 2}, "BF16", {1, 2, 3, 4}}, {1, 2, 3, 4}}};
  for (const auto& [scales, corners] : cases) {
    save({ones, scales});
    EXPECT_EQ(outcome(), "q.weight 130x129");
    const std::vector<float> values = first_values();
    EXPECT_EQ((std::vector{values.front(), values[128], values[129 * 129], values.back()}), corners);
  }
}

TEST_F(Model, OtherQuantizedWeightsAreRefusedByName) {
  const TestTensor fp8{"q.weight", {4, 64}, "F8_E4M3"};
  const std::vector<std::pair<std::vector<TestTensor>, std::string>> cases{
      {{{"q.qweight", {2, 2}, "I32"}}, "q.qweight is quantized in the layout of GPTQ or AWQ"},
      {{{"q.weight_packed", {2, 2}, "I32"}}, "compressed-tensors"},
      {{{"experts.down_proj_blocks", {1, 2, 1, 16}, "U8"}}, "MXFP4"},
      {{{"q.weight", {2, 2}, "U8"}}, "q.weight is stored as U8"},
      {{fp8}, "no weight_scale"},
      {{fp8, {"q.weight_scale", {4, 2}, "U8"}}, "scales of type U8"},
      {{fp8, {"q.weight_scale", {4, 2}}}, "unknown shape"},
      {{{"norm.weight", {4}}}, "no weight matrix"}};
  for (const auto& [tensors, message] : cases) {
    save(tensors);
    EXPECT_TRUE(mentions(outcome(), message));
  }
}

TEST_F(Model, ShardsAreJoinedAndAMissingOneIsNamed) {
  const std::string second = "model-00002-of-00002.safetensors";
  EXPECT_TRUE(mentions(outcome(), "no .safetensors file"));
  save({{"q.weight", {1, 1}, "F8_E4M3", {2}}}, "model-00001-of-00002.safetensors");
  EXPECT_TRUE(mentions(outcome(), second + " is missing"));
  nlohmann::json index{
      {"weight_map", {{"q.weight", "model-00001-of-00002.safetensors"}, {"q.weight_scale", second}}}};
  folder_.write("model.safetensors.index.json", index.dump());
  EXPECT_TRUE(mentions(outcome(), second + " is missing"));
  save({{"q.weight_scale", {1}, "F32", {5}}}, second);
  EXPECT_EQ(first_values(), std::vector<float>{10});
  index["weight_map"]["k.weight"] = second;
  folder_.write("model.safetensors.index.json", index.dump());
  EXPECT_TRUE(mentions(outcome(), "lists k.weight"));
}

TEST_F(Model, DamagedFilesAreRefusedWithTheCause) {
  const auto one_tensor = [](const char* shape, const char* offsets, const char* more = "") {
    return with_header(fmt::format(R"({{"w": {{"dtype": "F32", "shape": {}, "data_offsets": {}}}{}}})", shape,
                                   offsets, more),
                       "12345678");
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"},
      {"<!DOCTYPE html>", "100 MB"},
      {with_header("[]"), "not a JSON object"},
      {with_header("{"), "not valid JSON"},
      {with_header(R"({"w": 1e999})"), "not valid JSON"},
      {with_header(R"({"w": )" + std::string(100'000, '[')), "nested past 64"},
      {with_header(R"({"w": [)" + std::string(4'000'000, ',')), "limit of 4 million values"},
      {with_header(std::string(5000, 'x')), "not a JSON object"},
      {with_header(R"({"w": 7})"), "no dtype"},
      {one_tensor("[4294967296, 4294967296]", "[0, 8]"), "byte count overflows"},
      {one_tensor("[-1, 2]", "[0, 8]"), "shape is not a list of counts"},
      {one_tensor("[1, 3]", "[0, 8]"), "needs 12 bytes"},
      {one_tensor("[1, 2]", "[8, 0]"), "not a range"},
      {one_tensor("[1, 1]", "[0, 4]"), "no tensor lies at byte 4"},
      {one_tensor("[1, 2]", "[0, 8]", R"(, "v": {"dtype": "U8", "shape": [1], "data_offsets": [3, 4]})"),
       "overlap"}};
  for (const auto& [contents, message] : cases) {
    folder_.write("model.safetensors", contents);
    EXPECT_TRUE(mentions(outcome(), message));
    EXPECT_TRUE(mentions(outcome(), "model.safetensors"));
  }
}

TEST_F(Model, EveryTruncationIsRefusedAndNoChangedByteCrashes) {
  const std::string whole = safetensors({{"q.weight", {2, 3}, "F8_E4M3"}, {"q.weight_scale", {2, 1}}});
  for (size_t size = 1; size < whole.size(); ++size) {
    folder_.write("model.safetensors", whole.substr(0, size));
    EXPECT_TRUE(mentions(outcome(), "truncated"));
    for (const char letter : {'0', '9', '"', '\xFF'}) {
      std::string changed = whole;
      changed[size] = letter;
      folder_.write("model.safetensors", changed);
      EXPECT_NO_THROW(refusal_of([&] { first_values(); })) << size;
    }
  }
}

}  // namespace
}  // namespace lowmm::bench
