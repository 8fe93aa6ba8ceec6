// lease-cost REPEATS: on a rig that counts firmware commands, prints a line of JSON for each repeat
// with what a context, a PD, 8 TDs and a VAR cost: with bare verbs, in the agent, in a pod with the
// library, and in one with the preload.
#include <chrono>
#include <cstdio>

#include "tests/support/checks.h"
#include "tests/support/nic.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

// As a JSON object. `work` returns the members that it measured itself.
template <typename Work>
std::string cost_of(const Nic& nic, Work work) {
    Counts before = nic.commands();
    const std::string measured = work();
    Counts after = nic.commands();
    const auto spent = [&](const char* name) { return after[name] - before[name]; };
    return Text<511>(R"({"commands":)", spent("total"), R"(,"page_commands":)",
                     spent("ALLOC_UAR") + spent("DEALLOC_UAR"), ",", measured, "}")
        .c_str();
}

std::string cost_of_opening(const Nic& nic, const char* mode, const Environment& environment) {
    std::optional<Process> opener;
    std::string cost = cost_of(nic, [&] {
        opener.emplace(Command{test_program("open-cost"), mode}, environment);
        opener->says("\n");
        const std::string line = opener->output();
        if (!line.starts_with('"')) throw std::runtime_error(line);
        return line.substr(0, line.find('\n'));
    });
    opener->close_input();
    opener->wait();
    return cost;
}

void measure(int repeats) {
    const auto nic = Nic::first();
    if (!nic || !nic->emulated()) throw std::runtime_error("run it in verbshare-sim or mlx5-vm");
    Node node({}, "pools: [{resourceName: mlx5, threadDomains: 8, vars: 1}]");
    const auto tds = node.units(pb::UNIT_KIND_TD, 0, 8);
    const auto vars = node.units(pb::UNIT_KIND_VAR, 0, 1);
    // The simulator's shim stands for the kernel, so it comes second.
    const char* shim = getenv("LD_PRELOAD");
    const std::string preloads =
        (build_dir() / "lib/libverbshare-preload.so ").native() + (shim != nullptr ? shim : "");

    std::string agent;
    const auto cost_in_pod = [&](const char* mode, Environment environment) {
        environment.merge(node.container({node.allocate(tds), node.allocate(vars)}));
        agent = cost_of(*nic, [&] {
            const auto start = std::chrono::steady_clock::now();
            must(node.start(tds, vars));
            const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
            return R"("nanoseconds":)" + std::to_string(took.count());
        });
        std::string cost = cost_of_opening(*nic, mode, environment);
        if (!eventually([&] { return node.at_rest(); })) throw std::runtime_error("no drain");
        return cost;
    };
    // The first round warms the kernel and the page cache.
    for (int round = 0; round <= repeats; ++round) {
        const std::string preload = cost_in_pod("bare", {{"LD_PRELOAD", preloads}});
        const std::string bare = cost_of_opening(*nic, "bare", {});
        const std::string pod = cost_in_pod("lease", {});
        if (round == 0) continue;
        printf(R"({"bare":%s,"agent":%s,"pod":%s,"preload":%s})"
               "\n",
               bare.c_str(), agent.c_str(), pod.c_str(), preload.c_str());
    }
}

}  // namespace
}  // namespace verbshare::test

int main(int argc, char** argv) {
    try {
        verbshare::test::measure(argc > 1 ? std::stoi(argv[1]) : 1);
    } catch (const std::exception& failure) {
        fprintf(stderr, "lease-cost: %s\n", failure.what());
        return 1;
    }
}
