// Checks kernels, then times them. The kernels of a round are sampled in turn, so that all see the same
// clocks and temperature.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/machine.hpp"
#include "report/journal.hpp"
#include "timing/options.hpp"
#include "timing/sample_plan.hpp"

namespace lowmm::bench {

struct Verdict {
  std::optional<Accuracy> accuracy{};
  std::string fault{};  // empty if the result is right
};

// Operands on the device, which several kernels may share.
class Fixture {
 public:
  explicit Fixture(int copies) : rotation{copies} {}
  virtual ~Fixture() = default;

  // poison() fills the last copy's output with NaN, and check() compares it with the reference.
  virtual void poison() = 0;
  virtual Verdict check() = 0;

  Rotation rotation;
};

// One implementation of a row, such as one of the peer's algorithms.
struct Variant {
  std::string plan;
  Call call;
};

class Runner {
 public:
  Runner(Machine& machine, Journal& journal, const TimingOptions& options)
      : machine_(machine), journal_(journal), options_(options) {}

  const TimingOptions& options() const { return options_; }

  // Measures one shape. Each of `entries` allocates its operands from the machine's arena and enters its
  // kernels. One that throws OutOfMemory or Unsupported must not have entered any yet; its `rows` are
  // then recorded with that reason.
  struct Entry {
    std::vector<Result> rows;
    std::function<void()> enter;
  };
  void run_shape(const std::function<void()>& prepare, const std::vector<Entry>& entries);

  // The fastest variant that gives the right result is timed.
  void enter(Result row, const std::shared_ptr<Fixture>& fixture, std::vector<Variant> variants);
  void refuse(Result row, Status status, std::string reason);

  // A brief measurement with no check, for the work of `row`; infinite if the variant does not launch.
  double trial_us(const Result& row, const std::shared_ptr<Fixture>& fixture, const Variant& variant);
  // Sorts the variants by that time.
  void rank(const Result& row, const std::shared_ptr<Fixture>& fixture, std::vector<Variant>& variants);

 private:
  struct Measurement {
    Result row;
    std::shared_ptr<Fixture> fixture;
    std::unique_ptr<Replay> replay;
    SamplePlan sample_plan;
    std::vector<double> call_us{};
    Sample last{};
    int64_t calls = 0;
    struct Tally {
      size_t samples = 0;
      int64_t calls = 0;
      double us = 0;
    } repeat{};  // totals of the current repeat (--num-iters)
    Clocks clocks{};
  };

  bool succeeds(const std::function<void()>& step, const std::vector<Result>& rows, bool last_try);
  Measurement record(Result row, const std::shared_ptr<Fixture>& fixture, const Variant& variant, bool brief);
  void take_sample(Measurement& measurement);
  bool wants_sample(const Measurement& measurement) const;
  void measure_interleaved();
  void measure_sustained(Measurement& measurement);
  void run_round();

  Machine& machine_;
  Journal& journal_;
  TimingOptions options_;
  std::vector<Measurement> round_;
  Rotation one_copy_;  // the rotation under --warm-cache
  int64_t entered_ = 0;
};

}  // namespace lowmm::bench
