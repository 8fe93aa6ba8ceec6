#pragma once

#include <yaml-cpp/yaml.h>

#include <map>
#include <set>

#include "agent/config/config.h"
#include "base/result.h"

namespace verbshare::config {

// What is wrong with a file. A field may be looked at twice, and its problem still counts once.
struct Problems {
    void add(int line, const std::string& text) {
        if (seen.insert(text).second) by_line.emplace(line, text);
    }
    void add(const YAML::Exception& error);
    // In order of line, each after the file's name. Past the first 100, a last one counts the rest,
    // as in "and 3 `more`".
    std::vector<std::string> lines(std::string_view file, std::string_view more) const;

    std::set<std::string> seen;
    std::multimap<int, std::string> by_line;
};

// The keys that one kind of map has.
struct Section {
    std::string_view place;  // such as "at the top level"
    std::vector<std::string_view> keys;
};

// A value in the document, and the keys that lead to it. A value of the wrong shape is recorded as
// a problem and then reads as absent, so that one pass finds every error.
struct Field {
    const YAML::Node node;  // const, since assigning to one changes the document
    std::string path;
    int line;
    Problems& problems;
    const std::vector<Section>& schema;

    // False if the key is missing or has no value.
    explicit operator bool() const { return node.IsDefined() && !node.IsNull(); }
    std::string place() const;
    void refuse(const std::string& cause, std::string_view fix) const;
    void refuse(const Error& error) const { refuse(std::string(error.cause()), error.fix()); }
    // Refuses a key with nothing after it. A template that was not filled in must not widen a
    // selector, or turn a number into auto.
    bool has_value() const;
    bool expect(YAML::NodeType::value type) const;

    // Of a map, with `<<` followed: its own keys win, then earlier sources.
    std::vector<std::pair<std::string, Field>> entries() const;
    Field operator[](std::string_view key) const;
    // A single value counts as a list of one.
    std::vector<Field> items() const;
};

// Both throw YAML::Exception, whose `msg` is for the user.
std::vector<YAML::Node> load_documents(std::string text);
// The one document of a file, or null.
YAML::Node load_document(std::string text);

// `path` leads to `root`, if the config is part of a larger document.
Config read_config(const YAML::Node& root, const std::string& path, Problems& problems);

Error explain_unknown_key(std::string_view key, const Section& section,
                          const std::vector<Section>& schema);

}  // namespace verbshare::config
