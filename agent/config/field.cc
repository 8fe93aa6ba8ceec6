#include "agent/config/field.h"

#include <fmt/core.h>

#include "agent/config/spelling.h"

namespace verbshare::config {

Field::Field(NodePtr root, std::vector<Problem>& problems)
    : node_(std::move(root)), line_(node_->line), problems_(&problems) {}

void Field::refuse(std::string message) const {
    problems_->push_back({line_, path_, std::move(message)});
}

Field Field::child(NodePtr node, std::string_view key, int line) const {
    const std::string quoted = shown(key);
    const bool plain = quoted == fmt::format("\"{}\"", key) && !key.empty() &&
                       key.find_first_of(" .") == std::string_view::npos;
    Field field = *this;
    field.node_ = std::move(node);
    field.path_.append(path_.empty() ? "" : ".").append(plain ? key : quoted);
    field.line_ = line;
    return field;
}

bool Field::has_value() const {
    if (!*this && !missing()) refuse("has no value; give it one, or remove the key");
    return static_cast<bool>(*this);
}

bool Field::expect(Node::Kind kind) const {
    if (node_->kind == kind) return true;
    const std::string found = node_->kind == Node::Kind::kScalar ? shown(node_->text)
                              : node_->kind == Node::Kind::kList ? "a list"
                                                                 : "a map";
    refuse(kind == Node::Kind::kMap
               ? fmt::format("expected a map, not {}; write `key: value` lines, with a space "
                             "after each colon",
                             found)
               : fmt::format("expected one value, not {}; check the indentation, and quote text "
                             "that has brackets or a colon",
                             found));
    return false;
}

std::vector<std::pair<std::string, Field>> Field::entries() const {
    std::vector<std::pair<std::string, Field>> fields;
    if (!*this || !expect(Node::Kind::kMap)) return fields;
    std::map<std::string_view, int> lines;
    for (const auto& [key, value] : node_->entries) {
        const Field field = child(value, key->text, key->line);
        if (key->kind != Node::Kind::kScalar) {
            problems_->push_back({key->line, path_,
                                  "a key here is not a word; check the colons, and look for a "
                                  "template that was not filled in"});
        } else if (const auto [first, fresh] = lines.emplace(key->text, key->line); !fresh) {
            field.refuse(fmt::format("repeats the key on line {}; keep one", first->second));
        } else {
            fields.emplace_back(key->text, field);
        }
    }
    return fields;
}

void Field::check_keys(Section section) const {
    for (const auto& [key, field] : entries()) {
        if (!is_key_of(section, key)) field.refuse(explain_unknown_key(section, key));
    }
}

Field Field::operator[](std::string_view key) const {
    if (is_map()) {
        for (const Node::Entry& entry : node_->entries) {
            if (entry.key->text == key) return child(entry.value, key, entry.key->line);
        }
    }
    return child(nullptr, key, line_);
}

std::vector<Field> Field::items() const {
    if (!*this) return {};
    if (node_->kind != Node::Kind::kList) return {*this};
    std::vector<Field> fields;
    for (size_t index = 0; index < node_->items.size(); ++index) {
        Field item = *this;
        item.node_ = node_->items[index];
        item.path_ = fmt::format("{}[{}]", path_, index);
        // yaml-cpp places an empty item at whatever follows it.
        if (item) {
            item.line_ = item.node_->line;
            fields.push_back(std::move(item));
        } else {
            item.refuse("an empty item; remove it, or give it a value");
        }
    }
    return fields;
}

}  // namespace verbshare::config
