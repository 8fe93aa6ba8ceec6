#include <arpa/inet.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <functional>
#include <map>
#include <set>

#include "base/host/printable.h"
#include "sim/machine/topology.h"

namespace verbshare::sim {
namespace {

constexpr size_t kMaxFileSize = 1 << 20;
constexpr size_t kLongestName = 63;
constexpr size_t kLongestNetdev = 14;  // a bond's other PF adds a letter

// A value in the file, with the key that an error should name.
struct Value {
    YAML::Node node;
    std::string key;

    [[noreturn]] void refuse(const std::string& reason) const {
        throw YAML::Exception(node.Mark(), key + ": " + reason);
    }

    std::string text() const {
        if (!node.IsScalar()) refuse("expected one value");
        return node.Scalar();
    }

    int64_t number(int64_t lowest, int64_t highest) const {
        const auto value = parse(text(), 10);
        if (!value || *value < lowest || *value > highest) {
            refuse("expected a number from " + std::to_string(lowest) + " to " +
                   std::to_string(highest));
        }
        return *value;
    }

    uint16_t pci_id() const {
        const std::string digits = text();
        const auto value = parse(digits.starts_with("0x") ? digits.substr(2) : digits, 16);
        if (!value || *value < 0 || *value > 0xffff) refuse("expected four hex digits");
        return *value;
    }

    // True for `yes`, false for `no`.
    bool either(const std::string& yes, const std::string& no) const {
        if (text() != yes && text() != no) refuse("expected " + yes + " or " + no);
        return text() == yes;
    }

    bool flag() const { return either("true", "false"); }

    std::string name(size_t longest) const {
        if (!is_valid_name(text(), longest)) {
            refuse("expected up to " + std::to_string(longest) + " letters, digits, _, - or .");
        }
        return text();
    }

    std::vector<Value> items(size_t most) const {
        if (!node.IsSequence() || node.size() > most) {
            refuse("expected a list of at most " + std::to_string(most));
        }
        std::vector<Value> values;
        for (const YAML::Node& item : node) {
            values.push_back({item, key + "[" + std::to_string(values.size()) + "]"});
        }
        return values;
    }

    static std::optional<int64_t> parse(const std::string& digits, int base) {
        int64_t value = 0;
        const char* end = digits.data() + digits.size();
        const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
        return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
    }
};

using Keys = std::map<std::string, std::function<void(const Value&)>>;

void read_map(const Value& map, const Keys& keys) {
    if (!map.node.IsMap()) map.refuse("expected keys and values");
    std::set<std::string> seen;
    for (const auto& entry : map.node) {
        const std::string key = Value{entry.first, map.key}.text();
        const auto known = keys.find(key);
        if (known == keys.end()) {
            std::string choices;
            for (const auto& choice : keys) {
                choices += (choices.empty() ? "" : ", ") + choice.first;
            }
            Value{entry.first, map.key}.refuse("unknown key " + in_quotes(key) + "; use " +
                                               choices);
        }
        const std::string path = map.key + "." + key;
        if (!seen.insert(key).second) Value{entry.first, path}.refuse("given twice");
        known->second({entry.second, path});
    }
}

std::vector<bool> read_ports(const Value& value) {
    std::vector<bool> up;
    for (const Value& port :
         value.node.IsSequence() ? value.items(kMaxPorts) : std::vector{value}) {
        up.push_back(port.either("up", "down"));
    }
    if (up.empty()) value.refuse("expected up or down for each port");
    return up;
}

std::string read_vpd(const Value& value) {
    if (value.text().size() > UINT8_MAX) value.refuse("expected up to 255 bytes");
    return value.text();
}

Keys trait_keys(Traits& traits) {
    return {
        {"uars", [&](const Value& v) { traits.uars = v.number(8, 65536); }},
        {"vars", [&](const Value& v) { traits.vars = v.number(0, 4096); }},
        {"pds", [&](const Value& v) { traits.pds = v.number(4, 65536); }},
        {"blueflame", [&](const Value& v) { traits.blueflame = v.flag(); }},
        {"devx", [&](const Value& v) { traits.devx = v.flag(); }},
        {"varQuery", [&](const Value& v) { traits.var_query = v.flag(); }},
        {"varCapabilities",
         [&](const Value& v) { traits.var_capabilities = v.either("given", "refused"); }},
        {"importable", [&](const Value& v) { traits.importable = v.flag(); }},
        {"firmwarePages", [&](const Value& v) { traits.firmware_pages = v.number(0, 65536); }},
        {"port", [&](const Value& v) { traits.ports_up = read_ports(v); }},
        {"bound", [&](const Value& v) { traits.bound = v.flag(); }},
        {"deviceID", [&](const Value& v) { traits.device_id = v.pci_id(); }},
    };
}

void check(const Value& value, const Traits& traits) {
    if (auto checked = check_sizes(traits); !checked) value.refuse(checked.error().message.c_str());
}

uint32_t read_address(const Value& value) {
    const std::string text = value.text();
    const auto part = [&](size_t at, size_t digits, int64_t highest) {
        const bool shaped =
            text.size() == 12 && text[4] == ':' && text[7] == ':' && text[10] == '.';
        const auto number = shaped ? Value::parse(text.substr(at, digits), 16) : std::nullopt;
        if (!number || *number < 0 || *number > highest) {
            value.refuse("expected a PCI address such as 0000:3b:00.0");
        }
        return static_cast<uint32_t>(*number);
    };
    return part(0, 4, 0xffff) << 16 | part(5, 2, 0xff) << 8 | part(8, 2, 0x1f) << 3 |
           part(11, 1, 7);
}

std::string read_root(const Value& value) {
    std::string text = value.text();
    if (text.size() != 7 || text.rfind(':') != 4 || text.find(':') != 4 ||
        text.find_first_not_of("0123456789abcdef:") != std::string::npos) {
        value.refuse("expected a PCI domain and bus such as 0000:3a");
    }
    return text;
}

Gid read_gid(const Value& value) {
    std::string text = value.text();
    if (text == "empty") return {};
    Gid gid{.roce_v2 = !text.ends_with(" v1")};
    if (text.ends_with(" v1") || text.ends_with(" v2")) text.resize(text.size() - 3);
    if (inet_pton(AF_INET6, text.c_str(), gid.bytes.data()) != 1 &&
        inet_pton(AF_INET6, ("::ffff:" + text).c_str(), gid.bytes.data()) != 1) {
        value.refuse("expected empty, or an IP address and then v1 or v2");
    }
    return gid;
}

Children read_children(const Value& value, Function function, const Traits& parent) {
    Children children{.traits = parent};
    children.traits.bound = true;
    children.traits.ports_up = {true};
    children.traits.vpd.clear();
    if (function == Function::kVf) ++children.traits.device_id;
    Keys keys = trait_keys(children.traits);
    keys["count"] = [&](const Value& v) { children.count = v.number(0, kMaxDevices); };
    if (function == Function::kSf) {
        keys.erase("deviceID");
        keys["firstSfnum"] = [&](const Value& v) { children.first_sfnum = v.number(0, INT32_MAX); };
    }
    if (value.node.IsScalar()) {
        keys["count"](value);
    } else {
        children.count = 1;
        read_map(value, keys);
    }
    check(value, children.traits);
    return children;
}

Card read_card(const Value& value, const Traits& defaults) {
    Card card{.traits = defaults};
    Traits& traits = card.traits;
    std::optional<Value> vfs;
    std::optional<Value> sfs;
    Keys keys = trait_keys(traits);
    keys.merge(Keys{
        {"count", [&](const Value& v) { card.count = v.number(1, kMaxDevices); }},
        {"address", [&](const Value& v) { card.address = read_address(v); }},
        {"pcieRoot", [&](const Value& v) { traits.pcie_root = read_root(v); }},
        {"name", [&](const Value& v) { card.name = v.name(kLongestName); }},
        {"netdev", [&](const Value& v) { card.netdev = v.name(kLongestNetdev); }},
        {"bond", [&](const Value& v) { card.bond = v.name(kLongestNetdev); }},
        {"vendor", [&](const Value& v) { traits.vendor = v.pci_id(); }},
        {"driver", [&](const Value& v) { traits.driver = v.name(kLongestName); }},
        {"firmware", [&](const Value& v) { traits.firmware = v.name(kLongestName); }},
        {"vpd", [&](const Value& v) { traits.vpd = read_vpd(v); }},
        {"linkType", [&](const Value& v) { traits.ethernet = v.either("ether", "infiniband"); }},
        {"numaNode", [&](const Value& v) { traits.numa_node = v.number(-1, 1023); }},
        {"pageSize",
         [&](const Value& v) { traits.page_size = v.either("65536", "4096") ? 65536 : 4096; }},
        {"gids",
         [&](const Value& v) {
             std::ranges::transform(v.items(kMaxGids), std::back_inserter(card.gids.emplace()),
                                    read_gid);
         }},
        // Read last, because they start from the PF's traits.
        {"vfs", [&](const Value& v) { vfs.emplace(v); }},
        {"sfs", [&](const Value& v) { sfs.emplace(v); }},
    });
    read_map(value, keys);
    check(value, traits);
    if (!traits.ethernet && (card.gids || !card.bond.empty())) {
        value.refuse("gids and bond need linkType: ether");
    }
    if (card.count > 1 && (card.gids || !(card.name + card.netdev + card.bond).empty())) {
        value.refuse("name, netdev, bond and gids belong to one device; leave out count");
    }
    if (vfs) card.vfs = read_children(*vfs, Function::kVf, traits);
    if (sfs) card.sfs = read_children(*sfs, Function::kSf, traits);
    return card;
}

}  // namespace

Result<Topology> read_topology(const Path& file, const Traits& defaults) {
    const auto text = read_file(file, kMaxFileSize);
    if (!text) return text.error();
    Topology topology;
    const Keys keys{
        {"netnsMode",
         [&](const Value& v) { topology.exclusive_netns = v.either("exclusive", "shared"); }},
        {"devices",
         [&](const Value& v) {
             for (const Value& item : v.items(kMaxDevices)) {
                 topology.cards.push_back(read_card(item, defaults));
             }
         }},
    };
    try {
        read_map({YAML::Load(*text), "topology"}, keys);
    } catch (const YAML::Exception& error) {
        return fail(EINVAL, file, ":", std::max(error.mark.line, 0) + 1, ": ", error.msg);
    }
    return topology;
}

}  // namespace verbshare::sim
