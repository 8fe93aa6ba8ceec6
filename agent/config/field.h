#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/config/document.h"
#include "agent/config/keys.h"
#include "base/result.h"

namespace verbshare::config {

struct Problem {
    int line;
    std::string path;
    std::string message;
};

// A value in the document, and the keys that lead to it. A value of the wrong shape is recorded as
// a problem and then reads as absent, so that one pass finds every error.
class Field {
public:
    Field(NodePtr root, std::vector<Problem>& problems);

    // False if the key is missing or has no value.
    explicit operator bool() const { return node_ && node_->kind != Node::Kind::kNull; }
    bool missing() const { return !node_; }
    const std::string& path() const { return path_; }
    int line() const { return line_; }
    bool is_map() const { return node_ && node_->kind == Node::Kind::kMap; }
    void refuse(std::string message) const;

    // Refuses the keys that `section` does not have.
    void check_keys(Section section) const;
    Field operator[](std::string_view key) const;
    // Of a map whose keys are the user's own.
    std::vector<std::pair<std::string, Field>> entries() const;
    // A single value counts as a list of one.
    std::vector<Field> items() const;

    // Sets `out` to what `parse` makes of the text, if there is any. False if `out` is untouched.
    template <typename T, typename Parse>
    bool read(T& out, Parse parse) const {
        if (!has_value() || !expect(Node::Kind::kScalar)) return false;
        auto value = parse(node_->text);
        if (value) {
            out = static_cast<T>(std::move(*value));
        } else {
            refuse(value.error().message.c_str());
        }
        return static_cast<bool>(value);
    }

    // An empty list leaves `out` as it is.
    template <typename T, typename Parse>
    void read_list(std::vector<T>& out, Parse parse) const {
        if (!has_value()) return;
        std::vector<T> values;
        for (const Field& item : items()) {
            item.read(values.emplace_back(), parse);
        }
        if (!values.empty()) out = std::move(values);
    }

private:
    Field child(NodePtr node, std::string_view key, int line) const;
    // Refuses a key with nothing after it. A template that was not filled in must not widen a
    // selector, or turn a number into auto.
    bool has_value() const;
    bool expect(Node::Kind kind) const;

    NodePtr node_;
    std::string path_;
    int line_;
    std::vector<Problem>* problems_;
};

}  // namespace verbshare::config
