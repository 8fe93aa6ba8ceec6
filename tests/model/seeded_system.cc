#include "tests/model/seeded_system.h"

#include <sys/types.h>

#include <algorithm>

namespace verbshare::test {
namespace {

SeededSystem* current = nullptr;

}  // namespace

SeededSystem::SeededSystem(unsigned seed) : random(seed) {
    current = this;
}

SeededSystem::~SeededSystem() {
    current = nullptr;
}

// The linker's --wrap gives these their callers.
using TimePoint = std::chrono::steady_clock::time_point;
TimePoint real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
TimePoint seeded_now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
ssize_t real_getrandom(char* bytes, size_t size, unsigned flags) asm("__real_getrandom");
ssize_t seeded_getrandom(char* bytes, size_t size, unsigned flags) asm("__wrap_getrandom");

TimePoint seeded_now() {
    return current != nullptr ? current->now : real_now();
}

ssize_t seeded_getrandom(char* bytes, size_t size, unsigned flags) {
    if (current == nullptr) return real_getrandom(bytes, size, flags);
    std::generate_n(bytes, size, [] { return static_cast<char>(current->random()); });
    return static_cast<ssize_t>(size);
}

}  // namespace verbshare::test
