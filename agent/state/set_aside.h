#pragma once

#include <optional>

#include "proto/state_dir.h"

namespace verbshare {

// Whether a failure to read a state file lies with the file, and not with a passing want of the
// system's.
inline bool is_damage(int code) {
    return code == EBADMSG || code == EFBIG || code == EISDIR;
}

// Logs why a file or a grant cannot be read, and moves it to set-aside/, which keeps the newest 64.
void set_aside(const StateDir& state, const Path& path, const Error& why);

// What to tell the operator while set-aside/ is not empty.
std::optional<Error> set_aside_problem(const StateDir& state);

}  // namespace verbshare
