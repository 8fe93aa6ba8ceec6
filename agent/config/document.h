#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

// YAML as a plain tree, with aliases and merge keys resolved. yaml-cpp's own tree may hold cycles,
// and has no limit on what aliases expand to.
namespace verbshare::config {

inline constexpr size_t kMaxNesting = 16;
// In bytes of text, with a charge for each value.
inline constexpr size_t kMaxExpandedSize = 2 << 20;

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
    enum class Kind { kNull, kScalar, kList, kMap };
    struct Entry {
        NodePtr key;
        NodePtr value;
    };

    Kind kind = Kind::kNull;
    int line = 1;
    std::string text;
    std::vector<NodePtr> items;
    std::vector<Entry> entries;  // in the file's order, with any repeated keys
};

struct Document {
    NodePtr root;  // unset if the text cannot be read
    int error_line = 0;
    std::string error;
};

Document parse_document(std::string_view text);

}  // namespace verbshare::config
