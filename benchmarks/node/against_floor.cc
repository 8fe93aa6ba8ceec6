#include <thread>

#include "benchmarks/node/groups.h"
#include "benchmarks/node/measure.h"
#include "benchmarks/node/subjects.h"
#include "tests/support/checks.h"

namespace verbshare::bench {
namespace {

using namespace std::chrono_literals;
using test::must;

constexpr int kUnits = 1024;
constexpr const char* kFloor = "null-plugin";

struct PluginRows {
    Row allocate{"allocate", "Allocate, p50, calls 1 ms apart", "us", kFloor, 1.4};
    Row back_to_back{"allocate-flood", "Allocate, p50, calls with no pause", "us", kFloor, 2.5};
    Row resident{"memory", "Resident memory, plugin and agent", "KiB", kFloor, 1.4};
    Row anonymous{"memory-anonymous", "The anonymous part of that", "KiB", kFloor};
    Row start{"register", "The plugin's exec to Register", "us", kFloor, 1.0};
    Row again{"re-register", "Register again after a kubelet restart", "us", kFloor, 5};
};

std::unique_ptr<Subject> make_subject(bool floor) {
    if (floor) return std::make_unique<Floor>(kUnits);
    return std::make_unique<Daemons>(1, kUnits);
}

// A page of code counts as resident only once it has run, so every path is run first.
void serve_one_pod(Subject& subject) {
    if (auto* daemons = dynamic_cast<Daemons*>(&subject)) {
        daemons->fill(1);
        daemons->scrape();
    } else {
        must(subject.kubelet.allocate(kTd, {"1"}));
    }
}

// Each call names another unit, from the end of the list.
double time_allocate(const Subject& subject, test::Ids& unused, int calls, Clock::duration pause) {
    Samples times;
    for (; calls > 0; --calls) {
        const test::Ids ids{unused.back()};
        unused.pop_back();
        std::this_thread::sleep_for(pause);
        times.push_back(time_of([&] { must(subject.kubelet.allocate(kTd, ids)); }));
    }
    return median(times);
}

double time_reregistration(Subject& subject, int restarts) {
    Samples times;
    for (; restarts > 0; --restarts) {
        subject.kubelet.stop();
        std::this_thread::sleep_for(20ms);
        subject.kubelet.start();
        const auto registered = must(subject.kubelet.await(kTd)).registered_at;
        times.push_back(microseconds(registered - subject.kubelet.started_at()));
    }
    return median(times);
}

void measure_one_life(bool floor, bool quick, PluginRows& rows) {
    const auto subject = make_subject(floor);
    const auto began = subject->start_plugin();
    const test::Advertised advertised = subject->kubelet.advertised(kTd);
    rows.start.of(floor).push_back(microseconds(advertised.registered_at - began));

    serve_one_pod(*subject);
    rows.resident.of(floor).push_back(memory_kib(subject->processes(), "Rss"));
    rows.anonymous.of(floor).push_back(memory_kib(subject->processes(), "Anonymous"));

    test::Ids unused = advertised.healthy();
    const int calls = quick ? 10 : 250;
    rows.allocate.of(floor).push_back(time_allocate(*subject, unused, calls, 1ms));
    rows.back_to_back.of(floor).push_back(time_allocate(*subject, unused, calls, 0ms));
    rows.again.of(floor).push_back(time_reregistration(*subject, quick ? 1 : 5));
}

}  // namespace

void measure_plugin(bool quick) {
    PluginRows rows;
    for (int repeat = 0; repeat < (quick ? 2 : 15); ++repeat) {
        const bool floor_first = repeat % 2 == 0;
        measure_one_life(floor_first, quick, rows);
        measure_one_life(!floor_first, quick, rows);
    }
    for (const Row* row : {&rows.allocate, &rows.back_to_back, &rows.resident, &rows.anonymous,
                           &rows.start, &rows.again}) {
        row->print();
    }
}

// Idle processes do not disturb each other, so all the repeats share one window.
void measure_idle(bool quick) {
    const auto window = quick ? 1s : 60s;
    const std::string what = "Idle CPU of both daemons over " + std::to_string(window / 1s) + " s";
    Row idle{"idle", what, "us", kFloor, 2};
    Row busy{"idle-leases", "The same with 25 leases open", "us", kFloor};

    struct Watched {
        std::unique_ptr<Subject> subject;
        Samples* samples;
        double cpu_before = 0;
    };
    std::vector<Watched> all;
    for (int repeat = 0; repeat < (quick ? 1 : 3); ++repeat) {
        for (Samples* samples : {&idle.baseline_samples, &idle.samples, &busy.samples}) {
            all.push_back({make_subject(samples == &idle.baseline_samples), samples});
            all.back().subject->start_plugin();
        }
        dynamic_cast<Daemons&>(*all.back().subject).fill(25);
    }
    std::this_thread::sleep_for(window / 30);  // for the work of starting to end
    for (Watched& each : all) {
        each.cpu_before = cpu_microseconds(each.subject->processes());
    }
    std::this_thread::sleep_for(window);
    for (const Watched& each : all) {
        each.samples->push_back(cpu_microseconds(each.subject->processes()) - each.cpu_before);
    }
    busy.baseline_samples = idle.baseline_samples;
    idle.print();
    busy.print();
}

}  // namespace verbshare::bench
