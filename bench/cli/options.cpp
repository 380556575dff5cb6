#include "cli/options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "errors.hpp"

namespace lowmm::bench {
namespace {

// Flag names may be spelt with underscores. Values are left as they are.
std::string with_dashes(std::string argument) {
  if (argument.starts_with("--")) {
    std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  return argument;
}

void add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
              const std::string& kind, const std::string& help) {
  command.add_option(flag, values, help)->option_text(kind)->allow_extra_args(false);
}

void add_path(CLI::App& command, const std::string& flag, std::optional<std::string>& path,
              const std::string& kind, const std::string& help) {
  const auto store = [&path, flag](const std::string& text) {
    if (text.empty()) throw BadInput(flag + ": is empty");
    path = text;
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(kind);
}

void add_count(CLI::App& command, const std::string& flag, int& count, int most, const std::string& help) {
  const auto store = [&count, flag, most](const std::string& text) {
    const int64_t value = parse_size(text, flag);
    if (value > most) throw BadInput(flag + ": " + text + " is past the limit of " + std::to_string(most));
    count = static_cast<int>(value);
  };
  command.add_option_function<std::string>(flag, store, help)->type_name("N");
}

void add_common_flags(CLI::App& command, Options& options) {
  add_list(command, "--M", options.shapes.m, "N,...", "Rows of the activations: tokens");
  add_list(command, "--K", options.shapes.k, "N,...", "Their columns: input channels");
  command.add_option("--device", options.device, "auto (the GPU if there is one), cpu or cuda[:N]");
  add_count(command, "--threads", options.threads, 4096, "CPU threads; all cores by default");
  add_count(command, "--samples", options.samples, 100'000,
            "Timed samples of each row; by default 11, or fewer of a slow kernel");
  command.add_flag("--dry-run", options.dry_run, "Print the shapes and stop");
  add_path(command, "--json", options.json, "FILE", "Write the full record there");
}

void add_gemm_flags(CLI::App& command, Options& options) {
  add_list(command, "--kernels", options.kernels, "NAME,...",
           "Names from `lowmm list`, or all. A prefix picks one provider:\n"
           "lowmm/, portable/, naive/, cublas/ or onednn/");
  add_list(command, "--plan", options.plans, "TEXT", "A plan to force, auto, all or all:N; may be repeated");
  add_list(command, "--shapes", options.shapes.sets, "SET,...", "Sets from `lowmm list`, or labels as MxNxK");
  add_path(command, "--model", options.model, "PATH", "Use the weights of a safetensors file or folder");
  add_list(command, "--B", options.shapes.batch, "N,...", "Products in a batch");
  add_list(command, "--N", options.shapes.n, "N,...", "Rows of the weights: output channels");
  command.add_flag("--pair-NK", options.shapes.pair_nk, "Take N and K in pairs, not in every combination");
  command.add_flag("--bench-quantize", options.with_quantize,
                   "Include quantizing the activations in the time");
  command.add_flag("--disable-fast-accum", options.disable_fast_accum, "Keep FP8 sums in full precision");
}

}  // namespace

Options parse_options(const std::vector<std::string>& arguments) {
  Options options{.arguments = arguments};
  CLI::App app("Low-precision matrix products, checked and timed beside the vendor's.", "lowmm");
  app.require_subcommand(0, 1);
  CLI::App* list =
      app.add_subcommand("list", "Show the kernels, back ends and shape sets, and what runs here");
  CLI::App* bench = app.add_subcommand("bench", "Time kernels beside their peers");
  CLI::App* gemm = bench->add_subcommand("gemm", "Time matrix products");
  add_gemm_flags(*gemm, options);
  add_common_flags(*gemm, options);
  CLI::App* quantize = bench->add_subcommand("quantize", "Time the quantizers beside a plain copy");
  add_list(*quantize, "--kernels", options.kernels, "FORMAT,...", "Formats from `lowmm list`, or all");
  quantize->add_flag("--given-global-scale", options.given_global_scale,
                     "Hand nvfp4 its global scale, which saves a pass");
  add_common_flags(*quantize, options);

  std::vector<std::string> reversed(arguments.size());
  std::ranges::transform(arguments, reversed.rbegin(), with_dashes);
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    options.help_text = bench->get_subcommands().empty() ? app.help() : bench->help("lowmm");
    return options;
  } catch (const CLI::ParseError& error) {
    throw BadInput(std::string(error.what()) + " (see --help)");
  }
  if (list->parsed()) options.command = Options::list;
  if (gemm->parsed()) options.command = Options::bench_gemm;
  if (quantize->parsed()) options.command = Options::bench_quantize;
  if (options.command == Options::help) {
    throw BadInput("give a command: `list`, `bench gemm` or `bench quantize` (see --help)");
  }
  return options;
}

}  // namespace lowmm::bench
