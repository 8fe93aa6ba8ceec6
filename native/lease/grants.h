#pragma once

#include <array>
#include <climits>

#include "base/fd.h"
#include "base/result.h"
#include "wire/protocol.h"

namespace verbshare::lease {

// $VERBSHARE_GRANTS, or where a container's grants are mounted.
const char* default_grants_directory();

// A container's grants, each with its record file open.
class Grants {
public:
    // ENOENT if there is none, or if one was withdrawn.
    Result<> find(const char* directory);

    const char* directory() const { return directory_.c_str(); }
    uint32_t size() const { return size_; }
    int record(uint32_t index) const { return grants_[index].record.get(); }

    // ENOENT once a record has been deleted.
    Result<> check() const;
    // A non-blocking connection to the socket of any grant. EAGAIN while no agent accepts one.
    Result<Fd> connect() const;
    // Changes when another agent has made the sockets.
    uint64_t socket_identity() const;

private:
    struct Grant {
        Text<NAME_MAX> name;
        Fd record;
        Grant() : name() {}
    };

    Result<> add(const char* name);
    Text<PATH_MAX> path_of(const char* name, const char* file) const;
    Error withdrawn(const char* name) const;

    Text<PATH_MAX> directory_{""};
    std::array<Grant, wire::kMaxGrants> grants_;
    uint32_t size_ = 0;
};

}  // namespace verbshare::lease
