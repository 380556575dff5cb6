// Finds the command, and hands its flags to CLI11, which no other file needs to compile.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "cli/commands.hpp"
#include "lowmm/registry.hpp"
#include "report/result.hpp"

namespace lowmm::bench {
namespace {

// Flag names may be spelt with underscores. Values are left as they are.
std::string with_dashes(std::string argument) {
  if (argument.starts_with("--")) {
    std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  return argument;
}

ExitStatus print(const std::string& text) {
  (void)std::fputs(text.c_str(), stdout);
  return kDone;
}

ExitStatus print_version() { return print(fmt::format("lowmm {} ({})\n", version(), build_commit())); }

std::string overview(const std::vector<Command>& commands) {
  std::string list;
  std::string examples;
  for (const Command& command : commands) {
    list += fmt::format("  {:16}{}\n", command.name, command.summary);
    examples += fmt::format("  lowmm {}\n", command.examples.front());
  }
  return fmt::format(
      "Low-precision GEMMs, checked and timed beside the vendor's.\n"
      "Usage: lowmm COMMAND [OPTIONS]\n\nCommands:\n{}\nExamples:\n{}\n"
      "`lowmm COMMAND --help` lists a command's options, and `lowmm --version` names this build.\n"
      "The exit status is 0 when done, 1 for a wrong result, a failed run or a regression, and 2 for bad "
      "input.\n",
      list, examples);
}

void declare(CLI::App& app, const Flag& flag) {
  const auto store = [&flag](const CLI::results_t& values) {
    std::ranges::for_each(values, flag.store);
    return true;
  };
  const bool positional = !flag.name.starts_with('-');
  CLI::Option* option = nullptr;
  if (flag.arity == Flag::no_value) {
    option = app.add_flag_callback(flag.name, [&flag] { flag.store(""); }, flag.help);
  } else {
    option = app.add_option(flag.name, store, flag.help)->option_text(positional ? " " : flag.kind);
    option->multi_option_policy(flag.arity == Flag::repeated ? CLI::MultiOptionPolicy::TakeAll
                                                             : CLI::MultiOptionPolicy::TakeLast);
  }
  if (flag.arity == Flag::optional_value) option->expected(0, 1);
  if (positional && flag.arity == Flag::repeated) option->expected(1, -1)->allow_extra_args();
  option->required(positional)->group(flag.group);
}

[[noreturn]] void refuse_extra(const Command& command, const std::string& word) {
  std::vector<std::string> known{"--help", "--version"};
  for (const Flag& flag : command.flags.all()) {
    if (flag.name.starts_with('-')) known.push_back(flag.name);
  }
  const std::string name = word.substr(0, word.find('='));
  const std::string what = word.starts_with('-') ? "has no flag" : "takes no argument";
  throw BadInput(
      fmt::format("`lowmm {}` {} '{}'.{} See --help.", command.name, what, name, suggestion(name, known)));
}

// CLI11 would take the next flag for the value, so that `--json $UNSET --dry-run` ran the whole sweep.
void require_values(const Command& command, const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const bool last = i + 1 == words.size() || words[i + 1].starts_with("--");
    for (const Flag& flag : command.flags.all()) {
      const bool needs_value = flag.arity == Flag::one_value || flag.arity == Flag::repeated;
      if (!needs_value || !flag.name.starts_with('-')) continue;
      if (words[i] == flag.name + "=" || (words[i] == flag.name && last))
        throw BadInput(fmt::format("{}: needs a value, as in {} {}", flag.name, flag.name, flag.kind));
    }
  }
}

ExitStatus run(const Command& command, std::vector<std::string> rest,
               const std::vector<std::string>& arguments) {
  CLI::App app(command.summary, "lowmm " + command.name);
  app.allow_extras();
  app.get_formatter()->column_width(32);
  app.add_flag_callback("--version", [] { throw CLI::CallForVersion(); }, "Print the version and stop");
  for (const Flag& flag : command.flags.all()) declare(app, flag);
  std::string examples = "Examples:";
  for (const std::string& example : command.examples) examples += "\n  lowmm " + example;
  app.footer(examples);

  std::ranges::transform(rest, rest.begin(), with_dashes);
  require_values(command, rest);
  std::ranges::reverse(rest);
  std::string fault;
  try {
    app.parse(rest);
  } catch (const CLI::CallForHelp&) {
    return print(app.help());
  } catch (const CLI::CallForVersion&) {
    return print_version();
  } catch (const CLI::ParseError& error) {
    fault = error.what();
  }
  for (const std::string& word : app.remaining()) {
    if (word != "--") refuse_extra(command, word);
  }
  if (!fault.empty()) throw BadInput(fault + ". See --help.");
  return command.run(arguments);
}

}  // namespace

ExitStatus dispatch(const std::vector<Command>& commands, const std::vector<std::string>& arguments) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    const std::vector<std::string> words = split(command.name, ' ');
    const auto [word, rest] = std::ranges::mismatch(words, arguments);
    if (word == words.end()) return run(command, {rest, arguments.end()}, arguments);
    names.push_back(command.name);
  }
  const auto has = [&](const char* word) { return std::ranges::count(arguments, word) > 0; };
  if (has("--help") || has("-h") || has("help")) return print(overview(commands));
  if (has("--version")) return print_version();
  std::string typed = arguments.empty() ? "" : arguments[0];
  if (typed == "bench" && arguments.size() > 1 && !arguments[1].starts_with('-')) typed += " " + arguments[1];
  std::vector<std::string> known = names;
  known.insert(known.end(), {"--help", "--version"});
  throw BadInput(fmt::format("give a command{}: {}.{} See --help.",
                             typed.empty() ? "" : ", not '" + typed + "'", names_of(names),
                             suggestion(typed, known)));
}

}  // namespace lowmm::bench
