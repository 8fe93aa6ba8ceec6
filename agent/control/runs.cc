#include "agent/control/runs.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>

#include "agent/control/run_plan.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

bool is_run_name(const std::string& name) {
    return name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// verbsharectl makes its directory a moment before it locks it.
bool is_old(const Path& directory) {
    struct stat status {};
    return stat(directory.c_str(), &status) == 0 && std::time(nullptr) - status.st_mtime > 10;
}

}  // namespace

Runs::Runs(EventLoop& loop, StateDir state, GrantStore& grants, std::function<void()> changed)
    : loop_(loop), state_(std::move(state)), grants_(grants), changed_(std::move(changed)) {}

Result<std::vector<GrantPtr>> Runs::begin(const pb::RunRequest& request,
                                          const pb::Inventory& inventory) {
    const std::string& name = request.name();
    if (!is_run_name(name) || !is_locked(name) || !list_directory(state_.runs() / name).empty()) {
        return fail(EINVAL, "a run needs an empty, locked directory in runs/")
            .with_fix("use verbsharectl run");
    }
    auto records = plan_run(inventory, request);
    if (!records) return records.error();

    std::vector<GrantPtr> grants;
    for (pb::GrantRecord& record : *records) {
        record.set_allocated_unix_nanos(wall_time().count());
        auto grant = grants_.create(name, record);
        if (!grant) {
            end(name);
            return grant.error();
        }
        grants.push_back(*grant);
    }
    if (!next_sweep_) sweep();
    return grants;
}

std::vector<GrantPtr> Runs::end(const std::string& name) {
    std::vector<GrantPtr> grants = grants_.book().all();
    std::erase_if(grants,
                  [&](const GrantPtr& grant) { return name.empty() || grant->run != name; });
    for (const GrantPtr& grant : grants) {
        grants_.book().supersede(grant);
    }
    grants_.retire();
    changed_();
    return grants;
}

void Runs::sweep() {
    const std::vector<std::string> names = list_directory(state_.runs());
    for (const std::string& name : names) {
        const Path directory = state_.runs() / name;
        if (list_directory(directory).empty() && !is_old(directory)) continue;
        if (!is_locked(name) && end(name).empty()) remove_tree(directory);
    }
    next_sweep_ = names.empty() ? nullptr : loop_.after(1s, [this] { sweep(); });
}

bool Runs::is_locked(const std::string& name) const {
    auto directory = open_file((state_.runs() / name).c_str(), O_RDONLY | O_DIRECTORY);
    if (!directory) return directory.code() == EMFILE || directory.code() == ENFILE;
    return flock(directory->get(), LOCK_EX | LOCK_NB) != 0;
}

}  // namespace verbshare
