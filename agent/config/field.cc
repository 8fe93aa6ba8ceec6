#include "agent/config/field.h"

#include <fmt/core.h>

#include "agent/config/spelling.h"

namespace verbshare::config {
namespace {

Field value_at(const Field& map, std::string_view key, const YAML::Node& value, int line) {
    const std::string quoted = shown(key);
    const bool plain = quoted == fmt::format("\"{}\"", key) && !key.empty() &&
                       key.find_first_of(" .") == std::string_view::npos;
    const std::string path = map.path + (map.path.empty() ? "" : ".");
    return {value, path + (plain ? std::string(key) : quoted), line, map.problems, map.schema};
}

}  // namespace

void Problems::add(const YAML::Exception& error) {
    add(0, fmt::format("line {}: {}", std::max(error.mark.line, 0) + 1, error.msg));
}

std::vector<std::string> Problems::lines(std::string_view file, std::string_view more) const {
    constexpr size_t kMaxListed = 100;
    std::vector<std::string> listed;
    for (const auto& [line, problem] : by_line) {
        if (listed.size() == kMaxListed) {
            listed.push_back(fmt::format("{}: and {} {}", file, seen.size() - kMaxListed, more));
            break;
        }
        listed.push_back(fmt::format("{}: {}", file, problem));
    }
    return listed;
}

std::string Field::place() const {
    return path.empty() ? fmt::format("line {}", line) : fmt::format("{} (line {})", path, line);
}

void Field::refuse(const std::string& cause, std::string_view fix) const {
    problems.add(line,
                 fmt::format("{}: {}", place(), fail(EINVAL, cause).with_fix(fix).message.view()));
}

bool Field::has_value() const {
    if (node.IsNull()) refuse("has no value", "give it one, or remove the key");
    return static_cast<bool>(*this);
}

bool Field::expect(YAML::NodeType::value type) const {
    if (node.Type() == type) return true;
    const std::string found = node.IsScalar() ? shown(node.Scalar())
                              : node.IsMap()  ? "a map"
                                              : "a list";
    if (type == YAML::NodeType::Map) {
        refuse("expected a map, not " + found,
               "write `key: value` lines, with a space after each colon");
    } else {
        refuse("expected one value, not " + found,
               "check the indentation, and quote text that has brackets or a colon");
    }
    return false;
}

std::vector<std::pair<std::string, Field>> Field::entries() const {
    std::vector<std::pair<std::string, Field>> fields;
    if (!*this || !expect(YAML::NodeType::Map)) return fields;
    std::map<std::string, int> lines;
    std::vector<Field> merged;
    for (const auto& entry : node) {
        const std::string& key = entry.first.Scalar();
        const Field field = value_at(*this, key, entry.second, entry.first.Mark().line + 1);
        if (!entry.first.IsScalar()) {
            Field{node, path, field.line, problems, schema}.refuse(
                "a key here is not a word",
                "check the colons, and look for a template that was not filled in");
        } else if (key == "<<") {
            field.has_value();
            std::ranges::copy(field.items(), std::back_inserter(merged));
        } else if (const auto [first, fresh] = lines.emplace(key, field.line); !fresh) {
            field.refuse(fmt::format("repeats the key on line {}", first->second), "keep one");
        } else {
            fields.emplace_back(key, field);
        }
    }
    for (const Field& source : merged) {
        if (!source.node.IsMap()) {
            source.refuse("<< merges maps only", "give it the alias of a map");
            continue;
        }
        for (const auto& entry : Field{source.node, path, line, problems, schema}.entries()) {
            if (lines.emplace(entry.first, 0).second) fields.push_back(entry);
        }
    }
    return fields;
}

Field Field::operator[](std::string_view key) const {
    for (const auto& [name, field] : entries()) {
        if (name == key) return field;
    }
    return value_at(*this, key, YAML::Node(YAML::NodeType::Undefined), line);
}

std::vector<Field> Field::items() const {
    if (!*this) return {};
    if (!node.IsSequence()) return {*this};
    std::vector<Field> fields;
    size_t index = 0;
    for (const YAML::Node& item : node) {
        // yaml-cpp places an empty item at whatever follows it.
        const Field field{item, fmt::format("{}[{}]", path, index++),
                          item.IsNull() ? line : item.Mark().line + 1, problems, schema};
        field ? fields.push_back(field)
              : field.refuse("an empty item", "remove it, or give it a value");
    }
    return fields;
}

}  // namespace verbshare::config
