#include "benchmarks/node/measure.h"

#include <algorithm>
#include <ctime>
#include <iostream>

#include "base/host/files.h"
#include "base/host/printable.h"
#include "tests/support/checks.h"

namespace verbshare::bench {
namespace {

std::string as_json(const Samples& samples) {
    std::string text;
    for (const double sample : samples) {
        text += (text.empty() ? "" : ",") + std::to_string(sample);
    }
    return "[" + text + "]";
}

}  // namespace

void Row::print() const {
    std::cout << R"({"on":"simulator","name":)" << json_string(name) << R"(,"what":)"
              << json_string(what) << R"(,"unit":)" << json_string(unit) << R"(,"samples":)"
              << as_json(samples);
    if (!baseline.empty()) {
        std::cout << R"(,"baseline":)" << json_string(baseline) << R"(,"baseline_samples":)"
                  << as_json(baseline_samples);
    }
    if (target) std::cout << R"(,"target":)" << *target;
    if (!note.empty()) std::cout << R"(,"note":)" << json_string(note);
    std::cout << "}" << std::endl;
}

double median(Samples samples) {
    std::ranges::sort(samples);
    return (samples.at((samples.size() - 1) / 2) + samples.at(samples.size() / 2)) / 2;
}

double microseconds(Clock::duration duration) {
    return std::chrono::duration<double, std::micro>(duration).count();
}

double cpu_microseconds(const std::vector<pid_t>& processes) {
    double total = 0;
    for (const pid_t process : processes) {
        clockid_t clock = 0;
        timespec used{};
        if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0) {
            throw std::runtime_error("a process that was being measured has ended");
        }
        total += microseconds(std::chrono::seconds(used.tv_sec) +
                              std::chrono::nanoseconds(used.tv_nsec));
    }
    return total;
}

double memory_kib(const std::vector<pid_t>& processes, const std::string& field) {
    const std::string key = "\n" + field + ":";
    double total = 0;
    for (const pid_t process : processes) {
        const std::string text =
            test::must(read_file("/proc/" + std::to_string(process) + "/smaps_rollup", 1 << 16));
        const size_t found = text.find(key);
        if (found == std::string::npos) throw std::runtime_error("smaps_rollup has no " + field);
        total += std::stod(text.substr(found + key.size()));
    }
    return total;
}

}  // namespace verbshare::bench
