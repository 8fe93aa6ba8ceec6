#include "native/launcher/arguments.h"

#include <cstring>

#include "native/launcher/prefix.h"

namespace verbshare::launcher {

const char* help_text() {
    return R"(Uses the container's lease on mlx5 devices.

Usage: verbshare exec [--processes N] [--no-placeholders] [--report [--json]] -- CMD [ARG...]
       verbshare info [--json]
       verbshare doctor [--json]

  exec     runs an unmodified verbs program on the lease, and ends as it does; with a bundle, or a
           pool's preload key, programs need no exec
  info     shows the lease's devices, ports, usable GIDs, quota and use
  doctor   moves bytes through the lease, and gives the fix for what fails

Options:
  --processes N       gives each context an Nth of the pages for QPs outside a TD [one page]
  --no-placeholders   passes CMD on as it is
  --report            when CMD ends, prints on stderr the units that it needed
  --json              prints the report as JSON
  -h, --help          prints this
  --version           prints the version

In CMD, exec fills {fd} (the context), {pd} (the PD's handle), {pci} (the bus address) and {ibdev}
(the name) of the first device. {pci:1} is the second's, and {{pci}} is the text {pci}.

Environment:
  VERBSHARE_GRANTS       where the grants are [/run/verbshare/grants]
  VERBSHARE_TIMEOUT_MS   how long to wait for the node's agent [30000]
)";
}

namespace {

constexpr std::string_view kProcessesIs = "--processes=";

Result<uint32_t> parse_processes(const char* text) {
    const char* end = text + strlen(text);
    uint32_t count = 0;
    const auto parsed = std::from_chars(text, end, count);
    if (parsed.ec != std::errc() || parsed.ptr != end || count == 0 || count > kMaxProcesses) {
        return fail(EINVAL, "--processes takes a number from 1 to ", kMaxProcesses, ", not '", text,
                    "'");
    }
    return count;
}

std::optional<Action> action_of_flag(std::string_view word) {
    if (word == "--help" || word == "-h") return Action::kHelp;
    if (word == "--version") return Action::kVersion;
    return std::nullopt;
}

Result<Action> parse_action(std::string_view word) {
    if (word == "exec") return Action::kExec;
    if (word == "info") return Action::kInfo;
    if (word == "doctor") return Action::kDoctor;
    if (const auto action = action_of_flag(word)) return *action;
    return fail(EINVAL, "unknown command '", word, "'").with_fix("use exec, info or doctor");
}

Result<Arguments> check_exec(const Arguments& arguments) {
    if (arguments.command.empty()) return fail(EINVAL, "exec needs a command after --");
    if (arguments.json && !arguments.report) return fail(EINVAL, "exec --json needs --report");
    return arguments;
}

}  // namespace

Result<Arguments> parse_arguments(std::span<char*> words) {
    if (words.empty()) return fail(EINVAL, "no command").with_fix("use exec, info or doctor");
    const auto action = parse_action(words[0]);
    if (!action) return action.error();
    Arguments arguments{.action = *action};
    const bool exec = *action == Action::kExec;

    for (size_t index = 1; index < words.size(); ++index) {
        const std::string_view word = words[index];
        if (const auto other = action_of_flag(word)) return Arguments{.action = *other};
        if (word == "--json") {
            arguments.json = true;
        } else if (exec && word == "--report") {
            arguments.report = true;
        } else if (exec && word == "--no-placeholders") {
            arguments.placeholders = false;
        } else if (exec && (word == "--processes" || has_prefix(word, kProcessesIs))) {
            const char* following = index + 1 < words.size() ? words[index + 1] : "";
            const bool joined = has_prefix(word, kProcessesIs);
            const auto count =
                parse_processes(joined ? words[index] + kProcessesIs.size() : following);
            if (!count) return count.error();
            arguments.processes = *count;
            if (!joined) ++index;
        } else if (exec && (word == "--" || !has_prefix(word, "-"))) {
            arguments.command = words.subspan(word == "--" ? index + 1 : index);
            break;
        } else {
            return fail(EINVAL, words[0], " does not take '", word, "'");
        }
    }
    return exec ? check_exec(arguments) : arguments;
}

}  // namespace verbshare::launcher
