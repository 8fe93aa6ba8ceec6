#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/host/event_loop.h"

namespace verbshare::bench {

using Samples = std::vector<double>;

// One line of the table, as docs/performance.md describes it.
struct Row {
    std::string name;
    std::string what;
    std::string unit;
    std::string baseline;
    std::optional<double> target;  // the most that the ratio may be
    std::string note;
    Samples samples;
    Samples baseline_samples;

    Samples& of(bool is_baseline) { return is_baseline ? baseline_samples : samples; }
    void print() const;
};

double median(Samples samples);
double microseconds(Clock::duration duration);

template <typename Work>
double time_of(Work work) {
    const auto began = Clock::now();
    work();
    return microseconds(Clock::now() - began);
}

// These are sums over the processes.
double cpu_microseconds(const std::vector<pid_t>& processes);
// `field` is one of smaps_rollup's, such as Rss.
double memory_kib(const std::vector<pid_t>& processes, const std::string& field);

}  // namespace verbshare::bench
