#include "agent/set_aside.h"

#include <ctime>

#include "base/host/log.h"

namespace verbshare {

void set_aside(const StateDir& state, const Path& path, const Error& why) {
    constexpr size_t kKept = 64;
    const Path target = state.set_aside() / (std::to_string(std::time(nullptr)) + "-" +
                                             path.filename().native().substr(0, 64));
    const bool moved =
        make_directory(state.set_aside(), 0700) && rename(path.c_str(), target.c_str()) == 0;
    if (!moved && errno == ENOENT) return;  // it has gone already
    log::error("state set aside",
               {{"error", why.message.view()}, {"to", moved ? target.c_str() : ""}});

    const std::vector<std::string> names = list_directory(state.set_aside());
    for (size_t i = 0; i + kKept < names.size(); ++i) {
        remove_tree(state.set_aside() / names[i]);
    }
}

std::optional<std::string> set_aside_problem(const StateDir& state) {
    const size_t count = list_directory(state.set_aside()).size();
    if (count == 0) return std::nullopt;
    return "unreadable state was set aside (" + std::to_string(count) +
           " files; the log says why); recreate any pod that cannot open its lease, then remove " +
           state.set_aside().native();
}

}  // namespace verbshare
