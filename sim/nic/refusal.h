#pragma once

#include "sim/model/commands.h"

namespace verbshare::sim {

// Thrown to end a simulated system call with an errno.
struct Refusal {
    int error;
    model::Status status = model::Status::kOk;  // if it is the firmware that refuses
};

inline void require(bool condition, int error) {
    if (!condition) throw Refusal{error};
}

}  // namespace verbshare::sim
