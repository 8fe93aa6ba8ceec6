#include <algorithm>
#include <future>
#include <thread>

#include "benchmarks/node/groups.h"
#include "benchmarks/node/measure.h"
#include "benchmarks/node/subjects.h"
#include "tests/support/checks.h"

namespace verbshare::bench {
namespace {

using namespace std::chrono_literals;
using test::must;

// The large node has this many times the units and leases of the small one.
constexpr int kGrowth = 10;
constexpr const char* kSmall = "the small node";

struct ScaleRows {
    Row open{"scale-open", "Large node: verbshare_open", "us", kSmall, 1.5};
    Row allocate{"scale-allocate", "Large node: Allocate", "us", kSmall, 1.5};
    Row prefer{"scale-prefer", "Large node: GetPreferredAllocation", "us", kSmall, kGrowth};
    Row scrape{"scale-scrape", "Large node: a scrape", "us", kSmall, kGrowth};
    Row memory{"scale-memory", "Large node: resident memory", "KiB", kSmall, kGrowth};
    Row start{"scale-start", "Large node: both daemons' start", "us", kSmall, kGrowth};
};

// The kubelet admits pods one by one, and then starts them all at once. Returns the slowest start.
double time_burst(Daemons& node, size_t count) {
    std::vector<test::Container> containers;
    while (containers.size() < count) {
        containers.push_back(node.admit());
    }
    std::promise<void> go;
    std::vector<std::future<void>> starts;
    starts.reserve(count);
    const auto start = [&node, signal = go.get_future().share()](const test::Container& container) {
        signal.wait();
        must(node.pods.start(container));
    };
    for (const test::Container& container : containers) {
        starts.push_back(std::async(std::launch::async, start, container));
    }
    const double slowest = time_of([&] {
        go.set_value();
        std::ranges::for_each(starts, &std::future<void>::get);
    });
    for (const test::Container& container : containers) {
        node.hold(container);
    }
    return slowest;
}

// The pauses keep the plugin's rate limits out of the figures.
void measure_calls(Daemons& node, bool small, int calls, ScaleRows& rows) {
    const test::Ids all = node.kubelet.advertised(kTd).healthy();
    Samples open;
    Samples allocate;
    Samples prefer;
    for (int call = 0; call < calls; ++call) {
        const test::Container container = node.admit();
        must(node.pods.start(container));
        std::this_thread::sleep_for(25ms);
        open.push_back(node.hold(container));
        node.release_last();

        test::Ids available = all;
        std::ranges::shuffle(available, std::minstd_rand(call + 1));  // as the kubelet's come
        std::this_thread::sleep_for(25ms);
        prefer.push_back(time_of([&] { must(node.kubelet.prefer(kTd, available, {}, 2)); }));
        std::this_thread::sleep_for(1ms);
        const test::Ids& ids = container.ids.at(kTd);
        allocate.push_back(time_of([&] { must(node.kubelet.allocate(kTd, ids)); }));
    }
    rows.open.of(small).push_back(median(open));
    rows.allocate.of(small).push_back(median(allocate));
    rows.prefer.of(small).push_back(median(prefer));
    std::this_thread::sleep_for(250ms);
    rows.scrape.of(small).push_back(time_of([&] { node.scrape(); }));
    rows.memory.of(small).push_back(memory_kib(node.processes(), "Rss"));
}

// As in an upgrade: until the agent has every lease back, and the kubelet has the lists.
double time_restart(Daemons& node) {
    const auto agent_began = node.start_agent();
    const auto agent = Clock::now() - agent_began;
    const auto plugin_began = node.start_plugin();
    return microseconds(agent + (node.kubelet.advertised(kTd).listed_at - plugin_began));
}

}  // namespace

void measure_scale(bool quick) {
    const int units = quick ? 32 : 1024;
    const size_t leases = quick ? 2 : 25;
    Daemons small(1, units);
    Daemons large(8, units * kGrowth);
    small.start_plugin();
    large.start_plugin();
    small.fill(leases);
    const Row burst{
        .name = "scale-burst",
        .what = "The slowest of " + std::to_string(leases * kGrowth) + " starts at once",
        .unit = "us",
        .baseline = "the kubelet's limit",
        .target = 0.2,
        .samples = {time_burst(large, leases * kGrowth)},
        .baseline_samples = {microseconds(30s)}};

    ScaleRows rows;
    const auto take_turns = [&](int repeats, const auto& measure) {
        for (int turn = 0; turn < 2 * repeats; ++turn) {
            const bool is_small = turn % 4 == 0 || turn % 4 == 3;
            measure(is_small ? small : large, is_small);
        }
    };
    take_turns(quick ? 1 : 9, [&](Daemons& node, bool is_small) {
        measure_calls(node, is_small, quick ? 1 : 9, rows);
    });
    take_turns(quick ? 1 : 5, [&](Daemons& node, bool is_small) {
        rows.start.of(is_small).push_back(time_restart(node));
    });
    for (const Row* row :
         {&rows.open, &rows.allocate, &rows.prefer, &rows.scrape, &rows.memory, &rows.start}) {
        row->print();
    }
    burst.print();
}

}  // namespace verbshare::bench
