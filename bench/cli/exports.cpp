#include "cli/exports.hpp"

#include <fmt/core.h>

#include <array>
#include <ctime>
#include <filesystem>

#include "cases/words.hpp"
#include "charts/charts.hpp"
#include "charts/png.hpp"
#include "errors.hpp"
#include "report/csv.hpp"
#include "report/json.hpp"
#include "report/trace.hpp"

namespace lowmm::bench {
namespace {

namespace fs = std::filesystem;

fs::path created_folder(const BenchOptions& options) {
  std::error_code error;
  const fs::path folder = options.output_dir ? fs::path(*options.output_dir) : fs::temp_directory_path(error);
  if (error) throw BadInput("the temporary folder (TMPDIR) is unusable: " + error.message());
  fs::create_directories(folder, error);
  if (error)
    throw BadInput(fmt::format("--output-dir: cannot create {}: {}", folder.string(), error.message()));
  return folder;
}

// Named for the local time, or for the next second that no earlier run has taken.
std::string dated_path(const std::string& stem, const char* suffix) {
  for (std::time_t time = std::time(nullptr);; ++time) {
    std::tm parts{};
    std::array<char, 32> text{};
    (void)std::strftime(text.data(), text.size(), "_%Y%m%d_%H%M%S", localtime_r(&time, &parts));
    std::string path = stem + text.data() + suffix;
    if (std::error_code ignored; !fs::exists(path, ignored)) return path;
  }
}

std::string svg_of(const Environment& environment, std::span<const Result> results) {
  return plot(std::array{read_run(to_json(environment, results, {}), "the record")});
}

void add_plots(std::vector<Export>& exports, const std::string& stem) {
  exports.push_back({"Plot", OutputFile(stem + ".svg", FileKind::svg), svg_of});
  const std::optional<std::string> converter = find_svg_converter();
  if (!converter) return;
  exports.push_back({"Plot", OutputFile(stem + ".png", FileKind::png),
                     [program = *converter](const Environment& environment, auto results) {
                       std::string png = png_of(program, svg_of(environment, results));
                       if (png.empty()) notice("no PNG, as " + program + " failed");
                       return png;
                     }});
}

}  // namespace

std::vector<Export> requested_exports(const BenchOptions& options, Op op) {
  std::vector<Export> exports;
  if (!options.export_csv && !options.plot && !options.timing.trace && !options.output_dir) return exports;
  const std::string stem =
      created_folder(options) / (op == Op::conv ? "conv_ops_benchmark" : "quantize_ops_benchmark");
  if (options.export_csv) {
    exports.push_back({"CSV", OutputFile(dated_path(stem, ".csv"), FileKind::dated),
                       [typed = comma_separated(options.kernels)](const Environment&, auto results) {
                         return wide_csv(results, typed);
                       }});
  }
  if (options.timing.trace)
    exports.push_back({"Trace", OutputFile(dated_path(stem, ".trace.json"), FileKind::dated), to_trace});
  if (options.plot) add_plots(exports, stem);
  return exports;
}

}  // namespace lowmm::bench
