#pragma once

#include <sys/sysmacros.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string_view>

// How the shim talks to the daemon.
//
// A uverbs fd is a SOCK_SEQPACKET connection, so dup, fork, passing and the last close are the
// kernel's own. A system call is one Request on it, with two fds: a new socket for the Reply, and
// the caller's memory. Nothing comes back on the shared connection, so a caller that is killed or
// stopped holds up nobody.
namespace verbshare::sim {

inline constexpr const char* kDirectoryVariable = "VERBSHARE_SIM_DIR";

// A node's socket is bound as <prefix><uverbs number>-<stamp>, which getpeername gives to whoever
// holds a connection. The stamp is the node's modification time, and serves as its inode number.
inline constexpr std::string_view kSocketPrefix = ".verbshare-sim-";

// The first 32 nodes have fixed numbers, and the rest a major that Linux picks.
inline dev_t node_number(uint32_t uverbs) {
    return uverbs < 32 ? makedev(231, 192 + uverbs) : makedev(510, uverbs - 32);
}

enum class Syscall : uint32_t { kOpen, kIoctl, kMmap };

// What the kernel would read from the calling task.
struct Caller {
    uint64_t address_space;  // differs after fork and after exec
    uint64_t memlock_limit;
    uint64_t capabilities;  // effective, in the first user namespace
};

struct FdIdentity {
    int64_t fd;
    uint64_t inode;  // 0 if it is not open
};

struct Request {
    Syscall syscall;
    uint32_t map_flags;
    uint64_t address;  // ioctl's argument, or mmap's offset
    uint64_t length;
    Caller caller;
    uint64_t identified_count;
    std::array<FdIdentity, 4> identified;
};

// It carries an fd if the call made one, or the one to map.
struct Reply {
    int32_t error;
    int32_t fd_to_identify = -1;  // if set, nothing was done: repeat the request with its identity
    uint64_t address;             // where the new fd's number goes, or the offset to map
};

}  // namespace verbshare::sim
