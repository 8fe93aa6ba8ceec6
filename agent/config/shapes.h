#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "agent/config/field.h"
#include "agent/config/spelling.h"

// The parts that the table of keys is made of.
namespace verbshare::config {

// How a T is read from the file and written back. What cannot be read stays as it was.
template <typename T>
struct Shape {
    std::function<void(const Field&, T&)> read;
    std::function<void(YAML::Emitter&, const T&)> write;
    std::vector<Section> sections;  // of every map inside it
    std::function<bool(const T&)> is_left_out = [](const T&) { return false; };
};

// One value, which `parse` makes of its text.
template <typename T, typename Write>
Shape<T> scalar(std::function<Result<T>(std::string_view)> parse, Write write) {
    const auto read = [parse](const Field& field, T& out) {
        if (!field.has_value() || !field.expect(YAML::NodeType::Scalar)) return;
        auto value = parse(field.node.Scalar());
        if (!value) return field.refuse(value.error());
        out = std::move(*value);
    };
    return {read, write};
}

// It is always written in quotes, since other YAML readers take 1021 or `no` for something else.
inline Shape<std::string> text(Result<std::string> (*parse)(std::string_view)) {
    return scalar<std::string>(parse,
                               [](auto& out, auto& value) { out << YAML::DoubleQuoted << value; });
}

// One of some words, which stand for 0, 1 and so on.
template <typename T>
Shape<T> choice(const std::vector<std::string_view>& words) {
    const auto parse = [words](std::string_view word) {
        const auto index = parse_choice(word, words);
        return index ? Result<T>(static_cast<T>(*index)) : index.error();
    };
    return scalar<T>(parse, [words](auto& out, T value) { out << std::string(words.at(value)); });
}

template <typename T>
Shape<std::vector<T>> list(const Shape<T>& item, size_t most = SIZE_MAX) {
    const auto read = [=](const Field& field, std::vector<T>& out) {
        const std::vector<Field> items = field.items();
        if (field) out.assign(items.size() > most ? 0 : items.size(), T{});
        if (items.size() > most) {
            return field.refuse(fail(EINVAL, "has ", items.size(), " items")
                                    .with_fix("merge them into at most ", most));
        }
        for (size_t index = 0; index < items.size(); ++index) {
            item.read(items[index], out[index]);
        }
    };
    const auto write = [item](YAML::Emitter& out, const std::vector<T>& values) {
        if (values.empty() || item.sections.empty()) out << YAML::Flow;
        out << YAML::BeginSeq;
        std::ranges::for_each(values, [&](const T& value) { item.write(out, value); });
        out << YAML::EndSeq;
    };
    return {read, write, item.sections};
}

// A selector's list. An empty one is the same as no key.
template <typename T>
Shape<std::vector<T>> any_of(const Shape<T>& item) {
    const auto all = list(item);
    const auto read = [all](const Field& field, std::vector<T>& out) {
        if (field.has_value() && !field.items().empty()) all.read(field, out);
    };
    return {read, all.write};
}

// A key that may be left out, and is then not written either.
template <typename T>
Shape<std::optional<T>> optional(const Shape<T>& value) {
    const auto read = [value](const Field& field, std::optional<T>& out) {
        if (field.node.IsNull() && !value.sections.empty())
            return field.refuse("has no value", "write {} for its defaults, or remove the key");
        value.read(field, out.emplace());
    };
    const auto write = [value](YAML::Emitter& out, const std::optional<T>& given) {
        value.write(out, *given);
    };
    return {read, write, value.sections, [](const std::optional<T>& given) { return !given; }};
}

// A row of the table: one key of the map that an Owner is read from.
template <typename Owner>
struct Key {
    // For keys that the file nests and the Owner does not.
    Key(std::string_view name, Shape<Owner> shape) : name(name), shape(std::move(shape)) {}

    template <typename T>
    Key(std::string_view name, T Owner::*member, const Shape<T>& value,
        std::string_view if_missing = {})
        : Key(
              name, member, [member](Owner& owner, T to) { owner.*member = std::move(to); }, value,
              if_missing) {}

    template <typename Get, typename Set, typename T>
    Key(std::string_view name, Get get, Set set, const Shape<T>& value,
        std::string_view if_missing = {})
        : name(name), if_missing(if_missing) {
        shape = {[=](const Field& field, Owner& owner) {
                     T read = std::invoke(get, owner);
                     value.read(field, read);
                     set(owner, std::move(read));
                 },
                 [=](auto& out, const Owner& owner) { value.write(out, std::invoke(get, owner)); },
                 value.sections,
                 [=](const Owner& owner) { return value.is_left_out(std::invoke(get, owner)); }};
    }

    std::string_view name;
    Shape<Owner> shape;
    std::string_view if_missing;  // the fix, for a key that is required
};

template <typename Owner>
Shape<Owner> map(std::string_view place, const std::vector<Key<Owner>>& rows) {
    // Shared, or each level of the table would copy all that is under it several times.
    const auto keys = std::make_shared<const std::vector<Key<Owner>>>(rows);
    std::vector<Section> sections{{place}};
    for (const Key<Owner>& key : *keys) {
        sections.front().keys.push_back(key.name);
        std::ranges::copy(key.shape.sections, std::back_inserter(sections));
    }
    const auto read = [keys, own = sections.front()](const Field& field, Owner& owner) {
        for (const auto& [name, value] : field.entries()) {
            const auto key = std::ranges::find(*keys, name, &Key<Owner>::name);
            key != keys->end() ? key->shape.read(value, owner)
                               : value.refuse(explain_unknown_key(name, own, field.schema));
        }
        for (const Key<Owner>& key : *keys) {
            if (key.if_missing.empty() || !field.node.IsMap()) continue;
            if (const Field value = field[key.name]; !value.node)
                value.refuse("missing", key.if_missing);
        }
    };
    const auto write = [keys](YAML::Emitter& out, const Owner& owner) {
        out << YAML::BeginMap;
        for (const Key<Owner>& key : *keys) {
            if (!key.shape.is_left_out(owner)) key.shape.write(out << std::string(key.name), owner);
        }
        out << YAML::EndMap;
    };
    return {read, write, sections};
}

}  // namespace verbshare::config
