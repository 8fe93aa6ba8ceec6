#include "native/lease/page_budget.h"

#include <cstdlib>
#include <cstring>

#include "native/lease/claims.h"
#include "native/lease/holding.h"
#include "native/lease/lending.h"
#include "native/lease/registers.h"

namespace verbshare::lease {
namespace {

using Digits = std::array<char, 12>;

// Of the context that this thread is opening.
struct Budget {
    int fd = -1;         // until libmlx5 has asked for the total
    uint32_t pages = 0;  // 0 if libmlx5 was not seen to ask
    Digits total{};      // empty if there is nothing to answer
    Digits dedicated{};
};
thread_local Budget budget;

char blueflame_off[] = "1";

Digits digits_of(int number) {
    Digits digits{};
    std::to_chars(digits.begin(), digits.end() - 1, number);
    return digits;
}

// No value if the user has set neither variable.
std::optional<Registers> users_registers(GetenvCall forward) {
    const char* total = forward(kTotalVariable);
    const char* dedicated = forward(kDedicatedVariable);
    if (total == nullptr && dedicated == nullptr) return std::nullopt;
    Registers registers;
    if (total != nullptr) registers.total = atoi(total);
    if (dedicated != nullptr) registers.dedicated = atoi(dedicated);
    return registers;
}

void plan_budget(int fd, GetenvCall forward) {
    const Uncancellable uncancellable;
    const Holding::Match match = Holding::find_context(fd);
    if (!match.holding) return;
    Registers registers = users_registers(forward).value_or(plan_registers(0, getpagesize()));
    const auto wanted = pages_for(registers, getpagesize());
    if (!wanted) return;  // libmlx5 refuses the open, as it would anywhere
    const uint32_t free = *wanted > 1 ? count_reservable(*match.device, *wanted) : 1;
    if (free < *wanted) registers = plan_registers(free, getpagesize());
    budget = {.pages = pages_for(registers, getpagesize()).value_or(0),
              .total = digits_of(registers.total),
              .dedicated = digits_of(registers.dedicated)};
}

char* choose_blueflame(GetenvCall forward) {
    uint32_t pages = std::exchange(budget, {}).pages;
    // Before `forward`, which may be the preload's copy of this code: only one of them borrows.
    const bool borrows = start_borrowing();
    char* users = forward(kNoBlueFlameVariable);
    if (!borrows || (users != nullptr && strcmp(users, "0") != 0)) return users;
    if (pages == 0) {
        pages =
            pages_for(users_registers(forward).value_or(Registers{}), getpagesize()).value_or(0);
    }
    return reserve_for_new_context(pages) || users != nullptr ? users : blueflame_off;
}

[[gnu::noinline]] char* answer_libmlx5(const char* name, GetenvCall forward) {
    if (strcmp(name, kNoBlueFlameVariable) == 0) return choose_blueflame(forward);
    if (strcmp(name, kTotalVariable) == 0 && budget.fd >= 0) {
        plan_budget(std::exchange(budget.fd, -1), forward);
        if (budget.total[0] != '\0') return budget.total.data();
    } else if (strcmp(name, kDedicatedVariable) == 0 && budget.total[0] != '\0') {
        budget.total = {};
        return budget.dedicated.data();
    }
    return forward(name);
}

}  // namespace

void expect_budget_on(int fd) {
    budget = {.fd = fd};
}

// Any other name touches no thread-local, whose first use may allocate: allocators call getenv.
char* budget_or_forward(const char* name, GetenvCall forward) {
    if (strncmp(name, "MLX5_", 5) != 0) return forward(name);
    const int errno_before = errno;
    char* value = answer_libmlx5(name, forward);
    errno = errno_before;
    return value;
}

}  // namespace verbshare::lease
