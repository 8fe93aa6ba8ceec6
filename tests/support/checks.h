#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <stdexcept>

#include "base/result.h"

namespace verbshare::test {

// The value of a Result that the test cannot go on without. An error fails the test.
template <typename T>
T must(Result<T> result) {
    if (!result) throw std::runtime_error(result.error().message.c_str());
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Whether `condition` came true. The limit only bounds a failing test: it is not a timing check.
bool eventually(const std::function<bool()>& condition,
                std::chrono::seconds limit = std::chrono::seconds(60));

// The seed of a property test: VERBSHARE_TEST_SEED, or a fixed one.
unsigned seed();

// `quick` by default, and `thorough` if VERBSHARE_TEST_LONG is set.
int rounds(int quick, int thorough);

// Whether the product is built with AddressSanitizer or ThreadSanitizer. A test's own code need not
// be, so the compiler's macros do not say.
bool sanitized();

}  // namespace verbshare::test
