#pragma once

#include <string>
#include <string_view>

namespace verbshare::config {

// The maps of the schema.
enum class Section { kTop, kPool, kSelectors, kContainer, kMount };

bool is_key_of(Section section, std::string_view key);

// The cause and the fix for a key that `section` does not have.
std::string explain_unknown_key(Section section, std::string_view key);

}  // namespace verbshare::config
