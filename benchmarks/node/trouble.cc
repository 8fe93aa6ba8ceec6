#include <atomic>
#include <random>
#include <thread>

#include "base/unix_socket.h"
#include "benchmarks/node/groups.h"
#include "benchmarks/node/measure.h"
#include "benchmarks/node/subjects.h"
#include "tests/support/checks.h"
#include "tests/support/raw_client.h"
#include "tests/support/scripted_holder.h"

namespace verbshare::bench {
namespace {

using namespace std::chrono_literals;
using test::must;

using Nuisance = void (*)(const test::RawClient&);

void send_garbage(const test::RawClient& client) {
    const std::vector<std::byte> garbage(wire::kMaxMessageSize);
    std::ignore = send_message(client.socket(), garbage, std::vector(32, client.record()));
    std::ignore = client.receive();
}

void open_and_close(const test::RawClient& client) {
    client.send_open();
    std::ignore = client.receive();
}

// The opens come at random moments, so that they do not fall in step with the agent's limits.
double time_opens(Daemons& node, int count) {
    std::minstd_rand random(count);
    Samples times;
    for (; count > 0; --count) {
        const test::Container container = node.admit();
        must(node.pods.start(container));
        std::this_thread::sleep_for(std::chrono::microseconds(5000 + random() % 20000));
        times.push_back(node.hold(container));
        node.release_last();
    }
    return median(times);
}

void measure_flood(Row row, Nuisance nuisance, bool quick) {
    Daemons node(1, 1024);
    node.start_plugin();
    const test::Container hostile =
        must(node.pods.admit({"hostile", {{.limits = {{kTd, 64}}}}})).containers[0];
    const Path grant = hostile.mounted_at("/run/verbshare/grants/mlx5-td");
    const auto while_flooded = [&](int opens) {
        const std::jthread flood([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                nuisance(test::RawClient(grant));
            }
        });
        return time_opens(node, opens);
    };
    const int opens = quick ? 1 : 21;
    for (int turn = 0; turn < (quick ? 2 : 22); ++turn) {
        const bool quiet = turn % 4 == 0 || turn % 4 == 3;
        row.of(quiet).push_back(quiet ? time_opens(node, opens) : while_flooded(opens));
    }
    row.print();
}

Row against_limit(std::string name, std::string what, Clock::duration limit, Samples samples) {
    const Samples limits(samples.size(), microseconds(limit));
    return {.name = std::move(name),
            .what = std::move(what),
            .unit = "us",
            .baseline = "the limit",
            .target = 1,
            .samples = std::move(samples),
            .baseline_samples = limits};
}

// Until the kubelet has a list that shows it. Each sample is the slower of the two directions.
void measure_event(const std::string& what, const std::string& fault, const std::string& cure,
                   bool quick) {
    Daemons node(1, 1024);
    node.start_plugin();
    const auto time_until = [&](const std::string& event, bool healthy) {
        std::this_thread::sleep_for(quick ? 0ms : 200ms);
        const auto began = Clock::now();
        node.simulator().fault("0000:00:10.0", event);
        must(node.kubelet.await(kTd, [&](const auto& now) {
            return now.healthy().size() == (healthy ? now.ids().size() : 0);
        }));
        return microseconds(Clock::now() - began);
    };
    Samples times;
    for (int repeat = 0; repeat < (quick ? 1 : 11); ++repeat) {
        const double down = time_until(fault, false);
        times.push_back(std::max(down, time_until(cure, true)));
    }
    against_limit(fault, what, 1s, times).print();
}

// A young lease is audited more often, so this one is left to grow old first.
void measure_audit(bool quick) {
    Samples times;
    for (int repeat = 0; repeat < (quick ? 1 : 3); ++repeat) {
        Daemons node(1, 1024);
        node.start_plugin();
        test::ScriptedHolder thief(node.inside(node.admit()));
        thief.does({"open"});
        // Audits come at multiples of 3 s, and the worst moment is just after one.
        const Clock::duration next_but_one = 6s - Clock::now().time_since_epoch() % 3s;
        std::this_thread::sleep_for(quick ? 0ms : next_but_one + 50ms);
        thief.does({"steal-page"});
        times.push_back(time_of([&] {
            if (!node.agent().says("over-use")) throw std::runtime_error(node.agent().output());
        }));
    }
    against_limit("audit", "Over-use to its log line, at worst", 10s, times).print();
}

}  // namespace

void measure_trouble(bool quick) {
    measure_flood({"flood-garbage", "Open while another grant sends garbage", "us", "quiet", 2},
                  send_garbage, quick);
    measure_flood({"flood-leases", "Open while another opens and closes", "us", "quiet", 2},
                  open_and_close, quick);
    measure_event("A port's change, to the kubelet", "port-down", "port-up", quick);
    measure_event("A device's going or return, to the kubelet", "unbind", "bind", quick);
    measure_audit(quick);
}

}  // namespace verbshare::bench
