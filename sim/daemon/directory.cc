#include "sim/daemon/directory.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/unix_socket.h"
#include "sim/control.h"
#include "sim/protocol.h"

namespace verbshare::sim {
namespace {

constexpr const char* kLockFile = "verbshare-sim.lock";
constexpr const char* kShim = "lib/libverbshare-sim.so";
constexpr const char* kFirstStage = "/run/verbshare/lib/libverbshare-first-stage.so\n";
constexpr std::array kFolders{"sys", "dev", "lib"};

// The lock file marks a directory as a simulator's, whose contents may be deleted.
Result<> check_nothing_would_be_lost(const Path& root) {
    if (access((root / kLockFile).c_str(), F_OK) == 0) return {};
    for (const char* name : {"sys", "dev", "lib", kControlSocket}) {
        std::error_code error;
        const auto status = std::filesystem::symlink_status(root / name, error);
        if (!exists(status) || (is_directory(status) && is_empty(root / name, error))) continue;
        return fail(EEXIST, root / name, " is not a simulator's")
            .with_fix("give --dir a new or empty directory");
    }
    return {};
}

}  // namespace

Result<Directory> Directory::claim(const Path& root) {
    if (auto safe = check_nothing_would_be_lost(root); !safe) return safe.error();
    if (access(root.c_str(), F_OK) != 0) {
        if (auto made = make_directory(root, 0755); !made) return made.error();
    }
    auto lock = open_file((root / kLockFile).c_str(), O_RDWR | O_CREAT, 0600);
    if (!lock) return lock.error();
    if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
        return fail(EBUSY, "another simulator serves ", root)
            .with_fix("stop it or choose another --dir");
    }
    for (const char* folder : kFolders) {
        if (auto made = make_directory(root / folder, 0755); !made) return made.error();
    }
    const auto shim = read_file(install_prefix() / kShim, 64 << 20);
    if (!shim) return shim.error();
    if (auto copied = replace_file(root / kShim, *shim, 0755); !copied) return copied.error();
    Directory directory(std::filesystem::canonical(root), std::move(*lock));
    // For pods that have the preload, which must see each call before the shim carries it out.
    const std::string list = kFirstStage + (directory.root() / kShim).native() + "\n";
    if (auto made = replace_file(root / "lib/ld.so.preload", list, 0644); !made)
        return made.error();
    directory.clear();
    return directory;
}

// The copy can be read by any user, but cannot be loaded from a noexec mount.
Path Directory::shim() const {
    struct statvfs mount {};
    const bool noexec = statvfs(root_.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0;
    return (noexec ? install_prefix() : root_) / kShim;
}

Result<Fd> Directory::listen_at_node(uint32_t uverbs) const {
    static time_t stamp = time(nullptr);
    const Path draft = root_ / "dev" / Text<63>(kSocketPrefix, uverbs, "-", ++stamp).c_str();
    auto listener = listen_unix(draft.c_str(), SOCK_SEQPACKET | SOCK_NONBLOCK, 0666);
    if (!listener) return listener;
    const std::array<timespec, 2> times{{{stamp, 0}, {stamp, 0}}};
    // A link, so that watchers see the node created, as devtmpfs does it, and ready at once.
    if (utimensat(AT_FDCWD, draft.c_str(), times.data(), 0) != 0 ||
        link(draft.c_str(), node(uverbs).c_str()) != 0) {
        listener = fail_errno("cannot make ", node(uverbs));
    }
    unlink(draft.c_str());
    return listener;
}

void Directory::clear() const {
    unlink((root_ / kControlSocket).c_str());
    for (const char* folder : {"dev", "sys"}) {
        for (const std::string& name : list_directory(root_ / folder)) {
            remove_tree(root_ / folder / name);
        }
    }
}

}  // namespace verbshare::sim
