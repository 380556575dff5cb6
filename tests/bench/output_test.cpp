// What the program writes never costs the user an older file, and a failure to write is reported.
#include <set>

#include "program.hpp"
#include "report/journal.hpp"

namespace lowmm::bench {
namespace {

const std::string kQuick = "bench gemm --device cpu --threads 1 --samples 1 --kernels lowmm/bf16 ";

class Output : public CommandLine {
 protected:
  void SetUp() override {
    ASSERT_EQ(run(kQuick + "--shapes 1x2x3 --json run.json"), 0) << err_;
    old_ = folder_.read("run.json");
  }

  // The folder's files, hidden ones too, but for the two that hold the last command's output.
  std::string files() const {
    std::set<std::string> names;
    for (const fs::path& path : fs::directory_iterator(folder_.path())) names.insert(path.filename());
    names.erase("out");
    names.erase("err");
    return names_of(names);
  }

  OutputFile record_file() const { return {folder_.path("run.json"), FileKind::record}; }
  fs::perms mode(const std::string& name) const { return fs::status(folder_.path(name)).permissions(); }

  std::string old_;
};

TEST_F(Output, ARunThatMeasuresNothingLeavesOnlyTheOldRecord) {
  EXPECT_EQ(run(kQuick + "--shapes 8x64x64 --plan streaming --json run.json"), 2);
  EXPECT_EQ(run(kQuick + "--shapes 1x9000000x9000000 --json run.json"), 1);
  EXPECT_EQ(err_, "lowmm: no case could be measured\n");
  EXPECT_EQ(folder_.read("run.json"), old_);
  EXPECT_EQ(files(), "run.json");
}

TEST_F(Output, AnInterruptedRunIsSavedBesideTheOldRecord) {
  for (const char* signal : {"TERM", "INT"}) {
    // The second shape would take minutes under this plan.
    EXPECT_EQ(
        run(fmt::format("{} --plan reference --shapes 4x5x6,8192x8192x2048 --json run.json & "
                        "until grep -q 4x5x6 out || ! kill -0 $!; do sleep 0.02; done; kill -{} $!; wait $!",
                        kQuick, signal)),
        1);
    const Json partial = Json::parse(saved("Record"));
    EXPECT_EQ(partial.at("outcome"), "interrupted");
    EXPECT_EQ(partial.at("results").at(0).at("shape"), "4x5x6");
  }
  EXPECT_EQ(folder_.read("run.json"), old_);
  EXPECT_EQ(files(), "run.json, run.partial.json, run.partial2.json");
}

TEST_F(Output, CheckpointsSpareTheOldRecordUntilARunEndsWell) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> table{std::tmpfile(), std::fclose};
  fs::permissions(folder_.path("run.json"), fs::perms(0600));
  for (const Status last : {Status::wrong, Status::unsupported}) {
    Journal journal({}, Table({}, 0, 0), record_file(), table.get());
    for (const Result& row : {Result{.timing = Timing{1, 1, 1}}, Result{.status = last}}) {
      journal.add(row);
      journal.checkpoint();
      EXPECT_EQ(folder_.read("run.json"), old_);
      EXPECT_EQ(files(), "run.json, run.partial.json");
      EXPECT_EQ(mode("run.partial.json"), fs::perms(0600));
    }
    journal.finish({Ending::complete});
    EXPECT_EQ(folder_.read("run.json") == old_, last == Status::wrong);
    EXPECT_EQ(fs::remove(folder_.path("run.partial.json")), last == Status::wrong);
  }
}

TEST_F(Output, NoFileReplacesOneOfAnotherKind) {
  folder_.write("list.csv", "M,N,K\n1,2,3\n");
  folder_.write("config.json", R"({"hidden_size": 64})");
  folder_.write("model.safetensors", safetensors({{"q.weight", {2, 2}}}));
  folder_.write("index.html", "<!DOCTYPE html>\n<title>Mine</title>");
  folder_.write("quantize_ops_benchmark.svg", "<svg/>");
  folder_.write("other.json", old_);
  ASSERT_EQ(run("report run.json"), 0) << err_;
  const std::string bench = kQuick + "--shapes 1x2x3 ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {bench + "--json list.csv", "list.csv"},
      {bench + "--json config.json", "config.json"},
      {bench + "--json model.safetensors", "model.safetensors"},
      {bench + "--json report.html", "report.html"},
      {bench + "--out_filename list.csv", "list.csv"},
      {bench + "--out_filename run.json", "run.json"},
      {bench + "--plot --output-dir .", "quantize_ops_benchmark.svg"},
      {"report run.json --output other.json", "other.json"},
      {"report run.json --output index.html", "index.html"}};
  for (const auto& [arguments, name] : cases) {
    const std::string before = folder_.read(name);
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_TRUE(mentions(err_, name + ": it is not a"));
    EXPECT_EQ(folder_.read(name), before);
  }
  EXPECT_EQ(run(bench + "--json both --out_filename ./both"), 2);
  EXPECT_TRUE(mentions(err_, "two outputs have this name"));
}

TEST_F(Output, AFileThatAppearsDuringTheRunIsKept) {
  OutputFile record(folder_.path("late.json"), FileKind::record);
  OutputFile dated(folder_.path("late.csv"), FileKind::dated);
  for (const char* name : {"late.json", "late.csv"}) folder_.write(name, "theirs");
  EXPECT_EQ(record.write(old_), folder_.path("late.new.json"));
  EXPECT_EQ(dated.write("ours"), folder_.path("late.new.csv"));
  EXPECT_EQ(folder_.read("late.json") + folder_.read("late.csv"), "theirstheirs");
}

TEST_F(Output, EachKindReplacesItsOwnAndKeepsItsMode) {
  folder_.write("run.json", record().dump(4));  // as a formatter leaves it
  folder_.write("a.csv", "");                   // as mktemp does
  const auto write_all = [&] {
    ASSERT_EQ(run(kQuick + "--shapes 1x2x3 --json run.json --out_filename a.csv --plot --output-dir ."), 0)
        << err_;
    ASSERT_EQ(run("report run.json"), 0) << err_;
  };
  write_all();
  const std::string names = files();
  for (const fs::perms wanted : {fs::perms(0600), fs::perms(0664)}) {
    for (const std::string& name : split(names, ',')) fs::permissions(folder_.path(name), wanted);
    write_all();
    for (const std::string& name : split(names, ',')) EXPECT_EQ(mode(name), wanted) << name;
  }
  EXPECT_EQ(files(), names);
}

TEST_F(Output, ALinkStaysALinkEvenIfItsFileIsMissing) {
  for (const std::string name : {"run.json", "new.json"}) {
    fs::create_symlink(name, folder_.path("link"));
    ASSERT_EQ(run(kQuick + "--shapes 4x5x6 --json link"), 0) << err_;
    EXPECT_TRUE(fs::is_symlink(folder_.path("link")));
    EXPECT_TRUE(mentions(folder_.read(name), "4x5x6"));
    fs::remove(folder_.path("link"));
  }
}

TEST_F(Output, AWriteThatFailsLeavesTheOldFileAndNoOther) {
  EXPECT_EQ(
      shell(fmt::format("ulimit -f 1; '{}' {} --shapes 4x5x6 --json run.json >/dev/null", program(), kQuick)),
      1);
  EXPECT_TRUE(mentions(err_, "cannot write run.json: File too large"));
  EXPECT_EQ(folder_.read("run.json"), old_);
  EXPECT_EQ(files(), "run.json");
}

TEST_F(Output, ARecordOnStandardOutputFollowsTheTable) {
  ASSERT_EQ(run("bench gemm --device cpu --samples 1 --kernels bf16 --M 1,2 --N 8 --K 8 --json /dev/stdout"),
            0)
      << err_;
  const size_t start = out_.find("{\"schema\"");
  EXPECT_LT(out_.find("2x8x8"), start);
  EXPECT_EQ(Json::parse(out_.substr(start, out_.find("\n]}") + 3 - start)).at("outcome"), "complete");
}

TEST_F(Output, StandardOutputThatCannotBeWrittenIsAnError) {
  for (const std::string& command :
       std::vector<std::string>{"list", "--help", "--version", "compare run.json run.json", "report run.json",
                                kQuick + "--dry-run", kQuick + "--shapes 4x5x6 --json run.json"}) {
    for (const char* redirection : {" >/dev/full", " >&-"}) {
      EXPECT_EQ(run(command + redirection), 1) << command << redirection;
      EXPECT_TRUE(mentions(err_, "cannot write standard output"));
    }
  }
  EXPECT_EQ(column("shape"), "4x5x6");
}

}  // namespace
}  // namespace lowmm::bench
