#pragma once

#include "base/result.h"
#include "native/lease/process.h"

namespace verbshare::library {

// Makes `error` this thread's last.
void remember(const Error& error);

// The last error, if lending has explained one since forget_explanation(). libibverbs passes on
// only the errno.
void explain(const Error& error);
void forget_explanation();
std::optional<Error> explanation();

// Runs the body of a public call under the one error rule. No pointer in `required` may be null.
template <typename Body>
int run_call(const char* name, std::initializer_list<const void*> required, Body body) {
    const lease::Uncancellable uncancellable;
    const bool complete = std::ranges::find(required, nullptr) == required.end();
    const Result<> outcome = complete ? body() : Result<>(fail(EINVAL, "an argument is NULL"));
    if (outcome) return 0;
    remember(outcome.error().within(name));
    return -outcome.code();
}

}  // namespace verbshare::library
