// sweep-time REPEATS: on a rig that has the firmware's books, prints the microseconds from each
// worker's SIGKILL until its objects have gone. The workers are forks of a process that keeps the
// lease, so nothing tells the agent of their deaths.
#include <random>
#include <thread>

#include "tests/owners/verbs_process.h"

namespace verbshare::test {
namespace {

void measure(int repeats) {
    using namespace std::chrono_literals;
    const auto nic = Nic::first();
    if (!nic || !nic->emulated()) throw std::runtime_error("run it in verbshare-sim or mlx5-vm");
    Node node({}, "pools: [{resourceName: mlx5, threadDomains: 4, vars: 0}]");
    VerbsStarter starter(node.new_container(4));
    VerbsProcess server = starter.start();
    const int servers_pd = server.make("pd", server.make("context"));
    server.make("mr", servers_pd);
    server.make("queue", servers_pd);
    const Counts before = nic->books();
    std::mt19937 random(seed());
    for (; repeats > 0; --repeats) {
        VerbsProcess worker = server.fork();
        const int pd = worker.make("pd", worker.make("context"));
        for (int count = 0; count < 4; ++count) {
            worker.make("mr", pd, 1);
            worker.make("queue", pd);
        }
        // So that the deaths do not fall in step with the agent's looks.
        std::this_thread::sleep_for(random() % 500 * 1ms);
        const auto killed = std::chrono::steady_clock::now();
        worker.signal(SIGKILL);
        if (!eventually([&] { return nic->books() == before; })) {
            throw std::runtime_error("a worker's objects were left");
        }
        printf("%ld\n", (std::chrono::steady_clock::now() - killed) / 1us);
    }
}

}  // namespace
}  // namespace verbshare::test

int main(int argc, char** argv) try {
    if (argc != 2) throw std::runtime_error("usage: sweep-time REPEATS");
    verbshare::test::measure(std::stoi(argv[1]));
} catch (const std::exception& failure) {
    fprintf(stderr, "sweep-time: %s\n", failure.what());
    return 1;
}
