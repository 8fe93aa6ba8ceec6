#pragma once

namespace verbshare::sim {

// Thrown to end a simulated system call with an errno.
struct Refusal {
    int error;
};

inline void require(bool condition, int error) {
    if (!condition) throw Refusal{error};
}

}  // namespace verbshare::sim
