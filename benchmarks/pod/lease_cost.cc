// lease-cost REPEATS: on a rig that counts firmware commands, prints a line of JSON for each repeat
// with what the agent, the pod and bare verbs spend on a context, a PD, 8 TDs and a VAR.
#include <chrono>
#include <cstdio>

#include "tests/support/checks.h"
#include "tests/support/nic.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

struct Cost {
    int64_t commands;
    int64_t page_commands;
    int64_t nanoseconds;
};

// `work` returns the time that it took.
template <typename Work>
Cost cost_of(const Nic& nic, Work work) {
    Counts before = nic.commands();
    const int64_t nanoseconds = work();
    Counts after = nic.commands();
    const auto spent = [&](const char* name) { return after[name] - before[name]; };
    return {spent("total"), spent("ALLOC_UAR") + spent("DEALLOC_UAR"), nanoseconds};
}

Cost cost_of_opening(const Nic& nic, const char* mode, const Environment& environment) {
    std::optional<Process> opener;
    const Cost cost = cost_of(nic, [&] {
        opener.emplace(Command{test_program("open-cost"), mode}, environment);
        if (!opener->says(" ns\n")) throw std::runtime_error(opener->output());
        return std::stoll(opener->output());
    });
    opener->close_input();
    opener->wait();
    return cost;
}

void print(const char* name, const Cost& cost, const char* after) {
    printf(R"("%s":{"commands":%ld,"page_commands":%ld,"nanoseconds":%ld}%s)", name, cost.commands,
           cost.page_commands, cost.nanoseconds, after);
}

void measure(int repeats) {
    const auto nic = Nic::first();
    if (!nic || !nic->emulated()) throw std::runtime_error("run it in verbshare-sim or mlx5-vm");
    Node node({}, "pools: [{resourceName: mlx5, threadDomains: 8, vars: 1}]");
    const auto tds = node.units(pb::UNIT_KIND_TD, 0, 8);
    const auto vars = node.units(pb::UNIT_KIND_VAR, 0, 1);

    // The first round warms the kernel and the page cache.
    for (int round = 0; round <= repeats; ++round) {
        const Cost bare = cost_of_opening(*nic, "bare", {});
        const Environment container = node.container({node.allocate(tds), node.allocate(vars)});
        const Cost agent = cost_of(*nic, [&] {
            const auto start = std::chrono::steady_clock::now();
            must(node.start(tds, vars));
            return (std::chrono::steady_clock::now() - start) / std::chrono::nanoseconds(1);
        });
        const Cost pod = cost_of_opening(*nic, "lease", container);
        if (!eventually([&] { return node.at_rest(); })) throw std::runtime_error("no drain");
        if (round == 0) continue;
        printf("{");
        print("bare", bare, ",");
        print("agent", agent, ",");
        print("pod", pod, "}\n");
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
