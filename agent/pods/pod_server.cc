#include "agent/pods/pod_server.h"

#include <sys/stat.h>

namespace verbshare {

PodServer::PodServer(Doorway::Services services) : services_(std::move(services)) {
    // The agent keeps each record open, so no other file can have taken its inode number.
    services_.identify = [this](int fd) -> GrantPtr {
        const auto id = file_id(fd);
        const auto found = id ? by_record_.find(*id) : by_record_.end();
        return found != by_record_.end() ? found->second : nullptr;
    };
}

std::optional<PodServer::FileId> PodServer::file_id(int fd) {
    struct statx status {};
    // DONT_SYNC, because a pod's fd could be of a file system that never answers.
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status) != 0) return {};
    return FileId(status.stx_dev_major, status.stx_dev_minor, status.stx_ino);
}

void PodServer::add(const GrantPtr& grant) {
    if (const auto id = file_id(grant->record.get())) by_record_[*id] = grant;
    doorways_.try_emplace(grant, services_, grant);
    listen_or_retry({grant});
}

void PodServer::remove(const GrantPtr& grant) {
    if (const auto id = file_id(grant->record.get())) by_record_.erase(*id);
    doorways_.erase(grant);
}

void PodServer::remove_all() {
    by_record_.clear();
    doorways_.clear();
}

Result<> PodServer::ensure_listening(const std::vector<GrantPtr>& grants) {
    for (const GrantPtr& grant : grants) {
        const auto doorway = doorways_.find(grant);
        if (doorway == doorways_.end()) continue;
        if (auto listening = doorway->second.listen(); !listening) {
            return listening.error().with_fix(
                "check the free space and inodes of the state directory");
        }
    }
    return {};
}

void PodServer::listen_or_retry(std::vector<GrantPtr> grants) {
    std::erase_if(grants, [this](const GrantPtr& grant) { return !!ensure_listening({grant}); });
    if (grants.empty()) return;
    deaf_.insert(deaf_.end(), grants.begin(), grants.end());
    retry_ = services_.loop.after(std::chrono::seconds(1),
                                  [this] { listen_or_retry(std::exchange(deaf_, {})); });
}

uint32_t PodServer::holders(const std::vector<GrantPtr>& grants) const {
    uint32_t count = 0;
    for (const GrantPtr& grant : grants) {
        if (const auto found = doorways_.find(grant); found != doorways_.end()) {
            count += found->second.holders();
        }
    }
    return count;
}

}  // namespace verbshare
