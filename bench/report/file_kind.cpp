#include "report/file_kind.hpp"

#include <array>
#include <fstream>

namespace lowmm::bench {
namespace {

// The start of a file without its white space, which a formatter may have changed.
std::string compact_head(const std::string& path) {
  constexpr size_t kHeadBytes = 65536;
  std::string head(kHeadBytes, ' ');
  std::ifstream(path, std::ios::binary).read(head.data(), kHeadBytes);
  std::erase_if(head,
                [](char letter) { return std::string_view(" \t\r\n").find(letter) != std::string::npos; });
  return head;
}

}  // namespace

std::string_view name(FileKind kind) {
  constexpr std::array kNames{"a lowmm record", "a CSV file in torchao's form",
                              "a lowmm report", "a lowmm chart",
                              "a PNG image",    "a new file"};
  return kNames.at(static_cast<size_t>(kind));
}

bool file_is(const std::string& path, FileKind kind) {
  const std::string head = compact_head(path);
  const auto has = [&head](std::string_view part) { return head.find(part) != std::string::npos; };
  switch (kind) {
    case FileKind::record:  // as it was written, or with its keys sorted
      return head.starts_with(R"({"schema":1,"outcome":)") ||
             (head.starts_with('{') && has(R"("environment":{)") && has(R"("device_id":)"));
    case FileKind::torchao_csv: return head.starts_with(",fast_accum,name,M,K,N,");
    case FileKind::page: return head.starts_with("<!DOCTYPEhtml>") && has("<title>lowmmreport</title>");
    case FileKind::svg: return head.starts_with("<svg") && has(R"(aria-label="lowmmbenchmarkresults")");
    case FileKind::png: return head.starts_with("\x89PNG");
    case FileKind::dated: break;
  }
  return false;
}

}  // namespace lowmm::bench
