#include "native/library/errors.h"

#include <verbshare.h>

#include <cstring>

namespace verbshare::library {
namespace {

// Plain data, because a thread-local with a constructor or destructor needs the C++ runtime.
thread_local std::array<char, sizeof(Error::message)> last_message;
thread_local size_t last_fix_size;
thread_local int explained_code;

}  // namespace

void remember(const Error& error) {
    memcpy(last_message.data(), error.message.c_str(), error.message.view().size() + 1);
    last_fix_size = error.fix_size;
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
    return Error{explained_code, Text<767>(last_message.data()), last_fix_size};
}

}  // namespace verbshare::library

const char* verbshare_last_error() {
    return verbshare::library::last_message.data();
}

const char* verbshare_last_fix() {
    const char* message = verbshare_last_error();
    return message + strlen(message) - verbshare::library::last_fix_size;
}

const char* verbshare_version() {
    return VERBSHARE_VERSION;
}
