#include "tests/support/checks.h"

#include <dlfcn.h>

#include <cstdlib>
#include <thread>

namespace verbshare::test {

bool eventually(const std::function<bool()>& condition, std::chrono::seconds limit) {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (auto pause = 1ms; !condition(); pause = std::min(pause * 2, 50ms)) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        std::this_thread::sleep_for(pause);
    }
    return true;
}

unsigned seed() {
    const char* chosen = getenv("VERBSHARE_TEST_SEED");
    return chosen != nullptr ? std::stoul(chosen) : 1;
}

int rounds(int quick, int thorough) {
    return getenv("VERBSHARE_TEST_LONG") != nullptr ? thorough : quick;
}

bool sanitized() {
    return dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr;
}

}  // namespace verbshare::test
