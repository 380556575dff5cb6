#include "ops/quantize_bench.hpp"

#include "cases/selection.hpp"
#include "check/quantize_check.hpp"
#include "check/sampled_rows.hpp"
#include "lowmm/quantize.hpp"
#include "ops/copies.hpp"

namespace lowmm::bench {
namespace {

constexpr Format kSourceFormat{DType::bf16};
constexpr uint64_t kSeed = 1;

// Reads one set of copies and writes another.
class Transfer : public Fixture {
 public:
  Transfer(Machine& machine, const Dims& shape, const Format& out_format, int copies)
      : Fixture(copies),
        from(machine, kSourceFormat, shape, copies),
        to(machine, out_format, shape, copies),
        machine_(machine) {
    from.fill_normal(kSeed);
    from.replicate();
    to.poison_all();
  }

  void poison() override { to.poison_last(); }

  Copies from;
  Copies to;

 protected:
  Machine& machine_;
};

class Quantization final : public Transfer {
 public:
  using Transfer::Transfer;

  void calibrate_global_scale() {
    quantize(from[0].data, to[0], machine_.context());
    const std::span<std::byte> kept = machine_.arena().allocate(sizeof(float));
    machine_.copy(kept.data(), to[0].global_scale.data, sizeof(float));
    options_.global_scale = {kept.data(), DType::f32, {}, {}, machine_.device()};
  }

  void run(int copy) const { quantize(from[copy].data, to[copy], machine_.context(), options_); }

  Verdict check() override { return judge_quantized(machine_, from.last(), to.last()); }

 private:
  QuantizeOptions options_;
};

class PlainCopy final : public Transfer {
 public:
  PlainCopy(Machine& machine, int64_t values, int copies)
      : Transfer(machine, {values}, kSourceFormat, copies) {}

  Verdict check() override {
    const std::vector<int64_t> sampled = pick(from[0].data.shape[0], 1024);
    const auto values = [&](const Copies& copies) {
      return machine_.gather(copies.last().data.data, sizeof(uint16_t), sampled);
    };
    return {.fault = values(from) == values(to) ? "" : "the copy differs from its source"};
  }
};

void enter_format(Machine& machine, Runner& runner, const Format& format, bool given_global_scale,
                  const std::vector<Result>& rows) {
  const Result& ours = rows.back();
  const int copies =
      cold_cache_copies(ours.work.bytes, machine.info(), machine.arena().capacity() - machine.arena().used());
  const auto values = static_cast<int64_t>(ours.work.bytes + 3) / 4;  // half the bytes are read, half written
  const auto plain = std::make_shared<PlainCopy>(machine, values, copies);
  const auto fixture =
      std::make_shared<Quantization>(machine, Dims{ours.shape.m, ours.shape.k}, format, copies);
  if (given_global_scale) fixture->calibrate_global_scale();

  const auto copy_with = [&](void (Machine::*method)(void*, const void*, size_t)) {
    return [&machine, method, values, operands = plain.get()](int copy) {
      (machine.*method)(operands->to[copy].data.data, operands->from[copy].data.data,
                        values * sizeof(uint16_t));
    };
  };
  runner.enter(rows.front(), plain,
               {{"memcpy", copy_with(&Machine::copy)}, {"parallel", copy_with(&Machine::parallel_copy)}});
  runner.enter(ours, fixture,
               {{given_global_scale ? "given global scale" : "",
                 [operands = fixture.get()](int copy) { operands->run(copy); }}});
}

}  // namespace

void run_quantizers(Machine& machine, Runner& runner, const Shape& shape, std::span<const Format> formats,
                    bool given_global_scale) {
  const Dims dims{shape.m, shape.k};
  std::vector<Runner::Entry> entries;
  for (const Format& format : formats) {
    const Result ours{.op = Op::quantize,
                      .shape = shape,
                      .provider = std::string(kOurProvider),
                      .kernel = std::string(format.name()),
                      .work = {.bytes = static_cast<double>(stored_bytes(kSourceFormat, dims) +
                                                            stored_bytes(format, dims))}};
    std::vector<Result> rows{ours, ours};
    rows.front().provider = "copy";
    rows.front().role = Role::peer;
    entries.push_back({rows, [&, rows] {
                         enter_format(machine, runner, format, given_global_scale && format.global, rows);
                       }});
  }
  runner.run_shape([] {}, entries);
}

}  // namespace lowmm::bench
