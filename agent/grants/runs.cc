#include "agent/grants/runs.h"

#include <sys/file.h>

namespace verbshare {

Runs::Runs(StateDir state, GrantStore& grants) : state_(std::move(state)), grants_(grants) {
    for (const std::string& name : list_directory(state_.runs())) {
        if (!is_locked(name)) rmdir((state_.runs() / name).c_str());
    }
    directories_.clear();
}

Result<Grants> Runs::begin(const pb::RunRequest& request, const pb::Inventory& inventory) {
    const std::string& name = request.name();
    auto records = plan_run(inventory, request);
    if (!records) return records.error();
    if (!is_random_name(name) || !list_directory(state_.runs() / name).empty() ||
        !is_locked(name)) {
        return fail(EINVAL, "a run needs an empty, locked directory in runs/")
            .with_fix("use verbsharectl run");
    }
    Grants grants;
    for (pb::GrantRecord& record : *records) {
        record.set_allocated_unix_nanos(std::chrono::system_clock::now().time_since_epoch() /
                                        std::chrono::nanoseconds(1));
        auto grant = grants_.create(name, record);
        if (!grant) {
            end(name);
            return grant.error();
        }
        grants.push_back(*grant);
    }
    return grants;
}

Grants Runs::end(const std::string& name) {
    Grants grants = grants_.all();
    std::erase_if(grants,
                  [&](const GrantPtr& grant) { return name.empty() || grant->run != name; });
    for (const GrantPtr& grant : grants) {
        GrantStore::note_over(*grant);
    }
    directories_.erase(name);
    return grants;
}

void Runs::end_unlocked() {
    for (const GrantPtr& grant : grants_.all()) {
        if (!grant->run.empty() && !grant->over && !is_locked(grant->run)) end(grant->run);
    }
}

// Yes if it cannot tell.
bool Runs::is_locked(const std::string& name) {
    if (!directories_.contains(name)) {
        auto directory = open_file((state_.runs() / name).c_str(), O_RDONLY | O_DIRECTORY);
        if (!directory) return directory.code() != ENOENT;
        directories_[name] = std::move(*directory);
    }
    if (flock(directories_[name].get(), LOCK_EX | LOCK_NB) != 0) return true;
    directories_.erase(name);
    return false;
}

}  // namespace verbshare
