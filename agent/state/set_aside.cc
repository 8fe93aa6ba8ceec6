#include "agent/state/set_aside.h"

#include <ctime>

#include "base/host/log.h"

namespace verbshare {

void set_aside(const StateDir& state, const Path& path, const Error& why) {
    constexpr size_t kKept = 64;
    // Names sort by age, even if the clock is set back.
    const std::vector<std::string> earlier = list_directory(state.set_aside());
    const int64_t newest = earlier.empty() ? 0 : std::strtoll(earlier.back().c_str(), nullptr, 10);
    const int64_t stamp =
        std::max<int64_t>(std::time(nullptr), std::min<int64_t>(newest, UINT32_MAX) + 1);
    const Path target =
        state.set_aside() / (std::to_string(stamp) + "-" + path.filename().native().substr(0, 64));
    const bool moved =
        make_directory(state.set_aside(), 0700) && rename(path.c_str(), target.c_str()) == 0;
    if (!moved && errno == ENOENT) return;  // it has gone already
    log::error("state set aside",
               {{"error", why.message.view()}, {"to", moved ? target.c_str() : ""}});

    for (size_t i = 0; i + kKept <= earlier.size(); ++i) {
        remove_tree(state.set_aside() / earlier[i]);
    }
}

std::optional<Error> set_aside_problem(const StateDir& state) {
    const size_t count = list_directory(state.set_aside()).size();
    if (count == 0) return std::nullopt;
    return fail(EBADMSG, "unreadable state was set aside (", count, " files; the log says why)")
        .with_fix("recreate any pod that cannot open its lease, then remove ", state.set_aside());
}

}  // namespace verbshare
