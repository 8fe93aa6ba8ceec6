#pragma once

#include <map>

#include "agent/pods/doorway.h"

namespace verbshare {

// A doorway for each grant.
class PodServer {
public:
    // It supplies `identify` itself.
    explicit PodServer(Doorway::Services services);

    void add(const GrantPtr& grant);
    void remove(const GrantPtr& grant);
    void remove_all();

    // Fails if a grant's socket cannot be made, as on a full disk.
    Result<> ensure_listening(const std::vector<GrantPtr>& grants);
    uint32_t holders(const std::vector<GrantPtr>& grants) const;

private:
    using FileId = std::tuple<uint32_t, uint32_t, uint64_t>;
    static std::optional<FileId> file_id(int fd);
    void listen_or_retry(std::vector<GrantPtr> grants);

    Doorway::Services services_;
    std::map<GrantPtr, Doorway> doorways_;
    std::map<FileId, GrantPtr> by_record_;
    std::vector<GrantPtr> deaf_;
    EventLoop::Subscription retry_;
};

}  // namespace verbshare
