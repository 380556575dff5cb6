// oneDNN's FP32 convolution. It reorders its weights once, outside the time. It is tried on x and the output
// as they lie, and in layouts of its own choosing with the reorders that those take.
#include <fmt/core.h>

#include <algorithm>

#include "peers/conv_peer.hpp"
#include "peers/onednn_api.hpp"

namespace lowmm::bench {
namespace {

using Api = OneDnnApi;
using Handle = Api::Handle;

template <class Range>
Api::Sizes sizes_of(const Range& values, int64_t less = 0) {
  Api::Sizes sizes{};
  std::ranges::transform(values, sizes.begin(), [less](int64_t value) { return value - less; });
  return sizes;
}

// A primitive, and the memory that it works on.
struct Step {
  Handle primitive;
  std::vector<std::pair<int, Handle>> memory;
};

class OneDnnConv final : public ConvPeer {
 public:
  explicit OneDnnConv(Machine& machine) : machine_(machine) {}

  std::string version() const override {
    return fmt::format("{}.{}.{}", api_.version.major, api_.version.minor, api_.version.patch);
  }

  std::vector<Variant> variants(ConvFixture& fixture) override {
    use_threads();
    std::vector<Variant> variants;
    std::string refusal;
    for (const bool own_layouts : {false, true}) {
      try {
        variants.push_back(variant(fixture, own_layouts));
      } catch (const Unsupported& error) {
        refusal = error.what();
      }
    }
    // oneDNN's reference implementation would take minutes, and is never the fastest.
    const auto is_reference = [](const Variant& each) { return each.plan.starts_with("ref"); };
    if (!std::ranges::all_of(variants, is_reference)) std::erase_if(variants, is_reference);
    if (variants.empty()) throw Unsupported(refusal);
    return variants;
  }

 private:
  void use_threads() const {
    if (set_threads_ != nullptr) set_threads_(machine_.context().threads);
  }

  Handle layout_of(const View& view, bool any = false) const {
    const Api::Sizes strides = sizes_of(view.strides);
    return api_.layout(sizes_of(view.shape), any ? nullptr : &strides);
  }

  Handle memory(const void* layout, const void* data) const {
    return api_.create("memory", "dnnl_memory_create", layout, engine_.get(), data);
  }

  void* allocate(const void* layout) const {
    return machine_.arena()
        .allocate(api_.library.get<size_t(const void*)>("dnnl_memory_desc_get_size")(layout))
        .data();
  }

  Handle primitive(const Handle& description) const {
    return api_.create("primitive", "dnnl_primitive_create", description.get());
  }

  Step reorder(const void* from_layout, const void* from, const void* to_layout, void* to) const {
    const void* const no_attributes = nullptr;
    return {primitive(api_.create("primitive_desc", "dnnl_reorder_primitive_desc_create", from_layout,
                                  engine_.get(), to_layout, engine_.get(), no_attributes)),
            {{Api::kSource, memory(from_layout, from)}, {Api::kDestination, memory(to_layout, to)}}};
  }

  void run(const Step& step) const {
    std::vector<Api::Argument> arguments;
    arguments.reserve(step.memory.size());
    for (const auto& [role, held] : step.memory) arguments.push_back({role, held.get()});
    if (execute_(step.primitive.get(), stream_.get(), static_cast<int>(arguments.size()), arguments.data()) !=
            0 ||
        wait_(stream_.get()) != 0) {
      throw Unsupported("dnnl_primitive_execute failed");
    }
  }

  Variant variant(const ConvFixture& fixture, bool own_layouts) const {
    const Conv3d first = fixture.plain_problem(0);
    const Handle description = api_.convolution(
        engine_.get(), layout_of(first.x.data, own_layouts).get(), layout_of(first.filter.data, true).get(),
        layout_of(first.out, own_layouts).get(), sizes_of(first.stride), sizes_of(first.dilation, 1),
        sizes_of(first.pad_before), sizes_of(first.pad_after));
    const auto chosen = [&](int query) {
      return api_.library.get<const void*(void*, int, int)>("dnnl_primitive_desc_query_md")(description.get(),
                                                                                            query, 0);
    };
    const auto differs = [&](const View& view, const void* layout) {
      return api_.library.get<int(const void*, const void*)>("dnnl_memory_desc_equal")(layout_of(view).get(),
                                                                                       layout) == 0;
    };
    const void* x_layout = chosen(Api::kSourceLayout);
    const void* filter_layout = chosen(Api::kWeightsLayout);
    const void* out_layout = chosen(Api::kDestinationLayout);
    void* own_x = differs(first.x.data, x_layout) ? allocate(x_layout) : nullptr;
    void* own_out = differs(first.out, out_layout) ? allocate(out_layout) : nullptr;
    const Handle convolution = primitive(description);

    std::vector<std::vector<Step>> copies(fixture.rotation.copies);
    for (int copy = 0; copy < fixture.rotation.copies; ++copy) {
      const Conv3d conv = fixture.plain_problem(copy);
      void* filter = allocate(filter_layout);
      run(reorder(layout_of(conv.filter.data).get(), conv.filter.data.data, filter_layout, filter));
      std::vector<Step>& steps = copies[copy];
      if (own_x != nullptr)
        steps.push_back(reorder(layout_of(conv.x.data).get(), conv.x.data.data, x_layout, own_x));
      steps.push_back(
          {convolution,
           {{Api::kSource, memory(x_layout, own_x != nullptr ? own_x : conv.x.data.data)},
            {Api::kWeights, memory(filter_layout, filter)},
            {Api::kDestination, memory(out_layout, own_out != nullptr ? own_out : conv.out.data)}}});
      if (own_out != nullptr)
        steps.push_back(reorder(out_layout, own_out, layout_of(conv.out).get(), conv.out.data));
    }
    const char* name = nullptr;
    api_.call("dnnl_primitive_desc_query", description.get(), Api::kImplementationName, 0, &name);
    return {fmt::format("{}{}", name, copies[0].size() > 1 ? ", with reorders" : ""),
            [this, copies](int copy) {
              use_threads();
              for (const Step& step : copies[copy]) run(step);
            }};
  }

  Machine& machine_;
  Api api_;
  Handle engine_ = api_.create("engine", "dnnl_engine_create", /*the CPU*/ 1, size_t{0});
  Handle stream_ = api_.create("stream", "dnnl_stream_create", engine_.get(), /*in order*/ 1U);
  using Execute = int(void*, void*, int, const Api::Argument*);
  Execute* execute_ = api_.library.get<Execute>("dnnl_primitive_execute");
  int (*wait_)(void*) = api_.library.get<int(void*)>("dnnl_stream_wait");
  // The thread count is set through oneDNN's own OpenMP runtime, if it has one.
  void (*set_threads_)(int) = api_.library.find<void(int)>("omp_set_num_threads");
};

}  // namespace

std::unique_ptr<ConvPeer> open_onednn_conv(Machine& machine) { return std::make_unique<OneDnnConv>(machine); }

}  // namespace lowmm::bench
