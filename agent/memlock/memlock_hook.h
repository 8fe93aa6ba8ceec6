#pragma once

#include <map>
#include <set>

#include "agent/config/config.h"
#include "agent/grants/grant.h"

namespace verbshare {

// Gives containers their pool's `memlock`, through a hook that the container runtime runs as root.
// Unless a pool has that key, it touches no file.
//
//   HOOK_DIR/verbshare-memlock-hook        the program
//   HOOK_DIR/limits/BYTES                  one for each limit that was ever offered, to which the
//                                          hook writes its errno
//   CDI_DIR/verbshare-memlock-BYTES.yaml   that limit's spec
//
// No spec is ever removed: a container whose CDI device is unknown does not start, and the kubelet
// names the same device at each restart.
class MemlockHook {
public:
    struct Paths {
        Path source;  // this installation's copy of the program
        Path state_dir;
        Path hook_dir;  // these two are empty if they were not given
        Path cdi_dir;
    };
    static constexpr const char* kProgram = "verbshare-memlock-hook";

    MemlockHook(const Config& config, Paths paths);

    // Installs what is missing or differs. A failure only keeps new pods from the hook.
    void mend();
    // Names each pool's CDI device in its resources, if the last mend() succeeded.
    void offer(pb::Inventory& inventory);
    // Adds each pool's limit, and what the hook and these grants show of its effect.
    void describe(pb::Status& status, const Grants& grants) const;

private:
    // In Unix nanoseconds, by the clock that stamps files.
    using FileTime = int64_t;

    Result<> install();
    Result<> install_program();
    Result<> install_spec(uint64_t limit) const;
    // Whether the hook has raised a container's limit. False if there has been none yet.
    Result<bool> has_worked(const std::string& pool, const Grants& grants) const;
    Path outcome_file(uint64_t limit) const;

    Paths paths_;
    std::map<std::string, uint64_t> limit_of_pool_;
    std::set<uint64_t> limits_;                // earlier configs' too
    std::optional<FileTime> program_checked_;  // its time of change when it was last compared
    Result<> installed_;
    std::optional<FileTime> offered_since_;
};

}  // namespace verbshare
