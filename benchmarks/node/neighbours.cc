// What containers cost each other, and what many of them cost the agent.

#include <list>
#include <thread>

#include "benchmarks/node/groups.h"
#include "benchmarks/node/measure.h"
#include "tests/support/node.h"
#include "tests/support/raw_client.h"

namespace verbshare::bench {
namespace {

using namespace std::chrono_literals;
using test::must;

// No unit is used twice, so there must be enough for every repeat.
test::Node roomy_node() {
    return test::Node({.nics = {"--uars", "4096", "--vars", "0"},
                       .config = "pools: [{resourceName: mlx5, threadDomains: 1000, vars: 0}]"});
}

std::unique_ptr<test::Process> start_tenant(test::Command arguments,
                                            const test::Environment& container) {
    arguments.insert(arguments.begin(), test::test_program("tenant"));
    auto tenant = std::make_unique<test::Process>(arguments, container);
    if (!tenant->says("ready")) throw std::runtime_error(tenant->output());
    return tenant;
}

// Each of its opens makes a lease, since none is pre-created.
class Neighbour {
public:
    explicit Neighbour(test::Node& node)
        : process_(start_tenant({"timed"}, node.new_container(2))) {}

    // The pause keeps it within its grant's rate.
    Samples time_opens(int count) {
        Samples times;
        for (; count > 0; --count) {
            std::this_thread::sleep_for(40ms);
            const std::string label = "open " + std::to_string(opens_++) + ": ";
            process_->send("\n");
            if (!process_->says(label)) throw std::runtime_error(process_->output());
            const std::string output = process_->output();
            times.push_back(std::stod(output.substr(output.rfind(label) + label.size())));
        }
        return times;
    }

private:
    std::unique_ptr<test::Process> process_;
    int opens_ = 0;
};

void measure_drain(bool quick) {
    Row row{"drain", "The slowest open while a lease of 8,000 QPs drains", "us", "quiet", 5};
    test::Node node = roomy_node();
    Neighbour neighbour(node);
    for (int repeat = 0; repeat < (quick ? 1 : 11); ++repeat) {
        const auto large = start_tenant({"queues", quick ? "80" : "8000"}, node.new_container(4));
        row.baseline_samples.push_back(median(neighbour.time_opens(quick ? 1 : 15)));
        kill(large->pid(), SIGKILL);
        double slowest = 0;
        do {
            slowest = std::max(slowest, neighbour.time_opens(1).front());
        } while (std::ranges::count(node.status().leases(), 4U, &pb::LeaseStatus::page_quota) > 0);
        row.samples.push_back(slowest);
    }
    row.print();
}

// Another process keeps the lease, so the agent destroys the QPs one by one.
void measure_sweep(bool quick) {
    Row row{"sweep", "The slowest open while a process's 8,000 QPs are swept", "us", "quiet", 5};
    test::Node node = roomy_node();
    Neighbour neighbour(node);
    const test::Environment container = node.new_container(4);
    const auto keeper = start_tenant({"queues", "0"}, container);
    const std::string address = node.status().devices(0).address();
    const int queues = quick ? 80 : 8000;
    for (int repeat = 0; repeat < (quick ? 1 : 11); ++repeat) {
        const auto large = start_tenant({"queues", std::to_string(queues)}, container);
        const int64_t drivers_own = node.sim().books(address)["qp"] - queues;
        row.baseline_samples.push_back(median(neighbour.time_opens(quick ? 1 : 15)));
        kill(large->pid(), SIGKILL);
        double slowest = 0;
        do {
            slowest = std::max(slowest, neighbour.time_opens(1).front());
        } while (node.sim().books(address)["qp"] > drivers_own);
        row.samples.push_back(slowest);
    }
    row.print();
}

// New containers each time, since the agent slows down those that have used up their burst.
void measure_loops(bool quick) {
    Row row{"loops", "Open while four containers open and close", "us", "quiet", 3};
    test::Node node = roomy_node();
    Neighbour neighbour(node);
    for (int repeat = 0; repeat < (quick ? 1 : 11); ++repeat) {
        row.baseline_samples.push_back(median(neighbour.time_opens(quick ? 1 : 15)));
        std::vector<std::unique_ptr<test::Process>> loops;
        while (loops.size() < 4) {
            loops.push_back(start_tenant({"loop"}, node.new_container(2)));
        }
        row.samples.push_back(median(neighbour.time_opens(quick ? 1 : 15)));
    }
    row.print();
}

// The most that it has while they start, are held, are handed back to a new agent, and end at once.
void measure_crowd(bool quick) {
    const uint32_t containers = quick ? 10 : 1000;
    test::Node node = roomy_node();
    std::atomic<pid_t> agent = node.agent().pid();
    std::atomic<size_t> threads = 0;
    const std::jthread counter([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            threads = std::max(threads.load(),
                               list_directory("/proc/" + std::to_string(agent) + "/task").size());
            std::this_thread::sleep_for(2ms);
        }
    });
    std::list<std::pair<test::RawClient, std::vector<Fd>>> holders;
    for (const std::string& unit : node.units(pb::UNIT_KIND_TD, 0, containers)) {
        const Path grant = node.allocate({unit});
        must(node.start({unit}));
        auto& [client, lease] = holders.emplace_back(test::RawClient(grant), std::vector<Fd>());
        client.send_open();
        lease = must(client.receive());
    }
    const double memory = memory_kib({agent}, "Rss");
    node.start_agent();
    agent = node.agent().pid();
    for (auto& [client, lease] : holders) {
        client.reconnect();
        client.send({.kind = wire::RequestKind::kHandBack, .grant_count = 1, .device_count = 1},
                    {client.record(), lease[0].get(), lease[1].get()});
    }
    for (const auto& [client, lease] : holders) {
        must(client.receive());
    }
    const double most_memory = std::max(memory, memory_kib({agent}, "Rss"));
    holders.clear();
    if (!test::eventually([&] { return node.at_rest(); }))
        throw std::runtime_error("leases are left");
    Row{"crowd-threads",
        "1,000 containers: the agent's threads",
        "threads",
        "the limit",
        1,
        "",
        {static_cast<double>(threads)},
        {32}}
        .print();
    Row{"crowd-memory",
        "1,000 containers: the agent's resident memory",
        "KiB",
        "the chart's request",
        1,
        "",
        {most_memory},
        {32 * 1024}}
        .print();
}

}  // namespace

void measure_neighbours(bool quick) {
    measure_drain(quick);
    measure_sweep(quick);
    measure_loops(quick);
    measure_crowd(quick);
}

}  // namespace verbshare::bench
