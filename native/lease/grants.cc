#include "native/lease/grants.h"

#include <dirent.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>

#include "base/unix_socket.h"

namespace verbshare::lease {
namespace {

struct CloseDirectory {
    void operator()(DIR* directory) const { closedir(directory); }
};

Error no_grant(const char* directory) {
    return fail(ENOENT, "no grant in ", directory)
        .with_fix(
            "add rdma/mlx5-td to the container's resources.limits, or its pool's bundle, such as "
            "rdma/mlx5; with DRA, name the claim in its resources.claims, and check that the "
            "runtime has CDI on; outside Kubernetes use verbsharectl run");
}

}  // namespace

const char* default_grants_directory() {
    const char* chosen = secure_getenv(wire::kGrantsVariable);
    return chosen != nullptr && *chosen != '\0' ? chosen : wire::kGrantsDirectory;
}

Result<> Grants::find(const char* directory) {
    // Absolute, because the watcher needs it again after the program has changed directory.
    std::array<char, PATH_MAX> absolute{};
    const std::unique_ptr<DIR, CloseDirectory> listing(
        realpath(directory, absolute.data()) != nullptr ? opendir(absolute.data()) : nullptr);
    if (!listing) {
        if (errno == ENOENT || errno == ENOTDIR) return no_grant(directory);
        return fail_errno("cannot list the grants in ", directory);
    }
    directory_ = Text<PATH_MAX>(absolute.data());
    while (true) {
        errno = 0;
        const dirent* entry = readdir(listing.get());
        if (entry == nullptr) break;
        if (entry->d_name[0] == '.') continue;
        if (auto added = add(entry->d_name); !added) return added;
    }
    if (errno != 0) return fail_errno("cannot list the grants in ", directory);
    if (size_ == 0) return no_grant(directory);
    return {};
}

Result<> Grants::add(const char* name) {
    auto record = open_file(path_of(name, wire::kRecordFile).c_str(), O_RDONLY | O_NONBLOCK);
    if (record.code() == ENOTDIR) return {};  // a stray file
    if (record.code() == ENOENT) return withdrawn(name);
    if (!record) return record.error();
    if (size_ == grants_.size()) {
        return fail(E2BIG, directory_, " has more than ", grants_.size(), " grants")
            .with_fix("request fewer kinds of resource");
    }
    grants_[size_].name = Text<NAME_MAX>(name);
    grants_[size_++].record = std::move(*record);
    return {};
}

Result<> Grants::check() const {
    for (const Grant& grant : std::span(grants_.data(), size_)) {
        struct stat status {};
        if (fstat(grant.record.get(), &status) == 0 && status.st_nlink == 0) {
            return withdrawn(grant.name.c_str());
        }
    }
    return {};
}

Result<Fd> Grants::connect() const {
    Result<Fd> outcome = no_grant(directory());
    for (const Grant& grant : std::span(grants_.data(), size_)) {
        outcome = connect_unix(path_of(grant.name.c_str(), wire::kSocketFile).c_str(),
                               SOCK_SEQPACKET | SOCK_NONBLOCK);
        const int code = outcome.code();
        if (code != ENOENT && code != ECONNREFUSED && code != EAGAIN) return outcome;
    }
    return outcome.error().with_code(EAGAIN).with_fix(
        "check that verbshare's agent runs on this node (verbsharectl doctor)");
}

uint64_t Grants::socket_identity() const {
    struct stat status {};
    if (stat(path_of(grants_[0].name.c_str(), wire::kSocketFile).c_str(), &status) != 0) return 0;
    return status.st_ino ^ (status.st_mtim.tv_sec * uint64_t{1000000000} + status.st_mtim.tv_nsec);
}

Text<PATH_MAX> Grants::path_of(const char* name, const char* file) const {
    return Text<PATH_MAX>(directory_, '/', name, '/', file);
}

Error Grants::withdrawn(const char* name) const {
    return fail(ENOENT, "the grant ", directory_, '/', name, " was withdrawn, or the node lost it")
        .with_fix("recreate the pod");
}

}  // namespace verbshare::lease
