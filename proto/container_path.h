#pragma once

#include <string>

namespace verbshare {

// How people are told of a container. The name of an init container is not known, only its pod.
inline std::string container_path(const std::string& namespace_name, const std::string& pod,
                                  const std::string& container) {
    return namespace_name + "/" + pod + (container.empty() ? "" : "/" + container);
}

}  // namespace verbshare
