#include "native/library/errors.h"

#include <verbshare.h>

#include <cstring>

namespace verbshare::library {
namespace {

// Plain data, because a thread-local with a constructor or destructor needs the C++ runtime.
thread_local std::array<char, sizeof(Error::message)> last_message;
thread_local int explained_code;

}  // namespace

void remember(const Error& error) {
    memcpy(last_message.data(), error.message.c_str(), error.message.view().size() + 1);
    explained_code = 0;
}

void explain(const Error& error) {
    remember(error);
    explained_code = error.code;
}

void forget_explanation() {
    explained_code = 0;
}

std::optional<Error> explanation() {
    if (explained_code == 0) return std::nullopt;
    return fail(explained_code, last_message.data());
}

}  // namespace verbshare::library

const char* verbshare_last_error() {
    return verbshare::library::last_message.data();
}

const char* verbshare_version() {
    return VERBSHARE_VERSION;
}
