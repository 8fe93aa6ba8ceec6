#pragma once

#include <chrono>
#include <random>

namespace verbshare::test {

// While one lives, the process's monotonic clock moves only when told, and its random names follow
// from the seed. For one thread.
struct SeededSystem {
    explicit SeededSystem(unsigned seed);
    SeededSystem(const SeededSystem&) = delete;
    ~SeededSystem();

    void pass(std::chrono::nanoseconds time) { now += time; }

    std::chrono::steady_clock::time_point now{std::chrono::hours(1)};
    std::mt19937 random;
};

}  // namespace verbshare::test
