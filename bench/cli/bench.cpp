// All input is checked before the device is opened, and the output file before anything is timed.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>

#include "cli/commands.hpp"
#include "cli/signal_watch.hpp"
#include "ops/gemm_bench.hpp"
#include "ops/quantize_bench.hpp"

namespace lowmm::bench {
namespace {

void notice(std::string_view text) { fmt::print(stderr, "lowmm: {}\n", printable(text)); }

Device choose_device(const Options& options) {
  const std::string_view text = options.device;
  if (text == "cpu") return {};
  Device gpu{Device::cuda};
  if (text != "auto" && text != "cuda") {
    constexpr std::string_view kPrefix = "cuda:";
    const std::string_view number = text.starts_with(kPrefix) ? text.substr(kPrefix.size()) : "";
    const auto [end, error] = std::from_chars(number.begin(), number.end(), gpu.index);
    if (error != std::errc{} || end != number.end() || gpu.index < 0) {
      throw BadInput(fmt::format("--device: '{}' is not auto, cpu, cuda or cuda:N", text));
    }
  }
  const std::string obstacle = why_unavailable(gpu);
  if (obstacle.empty() || (options.dry_run && text != "auto")) return gpu;
  if (text != "auto") throw BadInput(fmt::format("--device {}: {}", text, obstacle));
  if (!options.dry_run) notice("using the CPU, not a GPU: " + obstacle);
  return {};
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

// What the command line asks for.
struct Cases {
  Cases(const Options& options, Device::Kind device) : plans(options.plans) {
    if (options.command == Options::bench_quantize) {
      formats = select_formats(options.kernels);
      shapes = quantize_shapes(options.shapes, device);
    } else {
      selection = select_kernels(options.kernels, device);
      if (options.model) weights = distinct_weights(open_checkpoint(*options.model));
      std::vector<Shape> layers;
      layers.reserve(weights.size());
      for (const ModelWeight& weight : weights) layers.push_back({.n = weight.n, .k = weight.k});
      shapes =
          options.model ? model_shapes(options.shapes, layers, device) : gemm_shapes(options.shapes, device);
    }
    const size_t our_kernels = formats.size() + std::ranges::count_if(selection.kernels, is_ours);
    require_few_cases(static_cast<double>(shapes.size() * our_kernels));
    if (plans.forces_any() && our_kernels == 0) {
      throw BadInput("--plan: applies to our kernels, and --kernels names none");
    }
  }

  static bool is_ours(const SelectedKernel& kernel) { return !kernel.our_providers.empty(); }

  const ModelWeight* weight_of(const Shape& shape) const {
    const auto found = std::ranges::find_if(
        weights, [&](const ModelWeight& weight) { return weight.n == shape.n && weight.k == shape.k; });
    return found == weights.end() ? nullptr : &*found;
  }

  Table table(const Environment& environment) const {
    size_t shape_width = 0;
    size_t kernel_width = 0;
    for (const Shape& shape : shapes) shape_width = std::max(shape_width, shape.label().size());
    for (const Format& format : formats) kernel_width = std::max(kernel_width, format.name().size());
    for (const SelectedKernel& kernel : selection.kernels)
      kernel_width = std::max(kernel_width, kernel.name.size());
    return {environment, shape_width, kernel_width};
  }

  PlanRequests plans;
  std::vector<Format> formats;
  Selection selection;
  std::vector<ModelWeight> weights;
  std::vector<Shape> shapes;
};

std::unique_ptr<Peer> peer_if_wanted(Machine& machine, const Selection& selection) {
  if (std::ranges::none_of(selection.kernels, &SelectedKernel::vendor)) return nullptr;
  try {
    return open_peer(machine);
  } catch (const Unsupported& error) {
    const std::string_view vendor = vendor_of(machine.device().kind);
    if (selection.vendor_required) throw BadInput(fmt::format("--kernels {}/: {}", vendor, error.what()));
    notice(fmt::format("no peer, as {} is unavailable: {}", vendor, error.what()));
    return nullptr;
  }
}

void measure(const Options& options, Cases& cases, Machine& machine, Peer* peer, Journal& journal) {
  Contest contest(machine, journal, {options.samples, cases.plans.is_sweep()});
  GemmBench products{machine,
                     contest,
                     peer,
                     cases.selection.kernels,
                     cases.plans,
                     !options.disable_fast_accum,
                     options.with_quantize};
  for (const Shape& shape : cases.shapes) {
    if (options.command == Options::bench_gemm) {
      products.run(shape, cases.weight_of(shape));
    } else {
      run_quantizers(machine, contest, shape, cases.formats, options.given_global_scale);
    }
  }
}

ExitStatus judge(const std::vector<Result>& results, const PlanRequests& plans) {
  if (const auto wrong = std::ranges::count(results, Status::wrong, &Result::status)) {
    notice(fmt::format("{} of {} results are wrong", wrong, results.size()));
    return kFailed;
  }
  plans.require_each_legal_somewhere();
  if (std::ranges::count(results, Status::ok, &Result::status) > 0) return kDone;
  notice("no case could be measured");
  return kFailed;
}

}  // namespace

ExitStatus bench(const Options& options) {
  // In this order, so that the watch ends before the journal that it saves and the device that may hang.
  std::unique_ptr<Machine> machine;
  std::unique_ptr<Peer> peer;
  std::optional<Journal> journal;
  SignalWatch watch;

  const Device device = choose_device(options);
  Cases cases(options, device.kind);
  if (options.dry_run) {
    std::string labels;
    for (const Shape& shape : cases.shapes) labels += shape.label() + "\n";
    (void)std::fputs(labels.c_str(), stdout);
    return kDone;
  }
  std::optional<OutputFile> json;
  if (options.json) json.emplace(*options.json);

  machine = open_machine(device, options.threads);
  peer = peer_if_wanted(*machine, cases.selection);
  const Environment environment{.op = options.command == Options::bench_gemm ? Op::gemm : Op::quantize,
                                .device = machine->info(),
                                .peer = std::string(peer ? vendor_of(device.kind) : ""),
                                .peer_version = peer ? peer->version() : "",
                                .model = options.model.value_or(""),
                                .command = options.arguments,
                                .started = utc_now()};
  watch.guard(journal.emplace(environment, cases.table(environment), json, stdout));
  try {
    measure(options, cases, *machine, peer.get(), *journal);
  } catch (const std::exception& error) {
    notice(journal->finish({Ending::failed, error.what()}));
    return kFailed;
  }
  journal->finish({Ending::complete});
  return judge(journal->results(), cases.plans);
}

}  // namespace lowmm::bench
