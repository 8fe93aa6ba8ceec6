#include <fmt/core.h>

#include <random>

#include "agent/config/config.h"
#include "tests/support/checks.h"

namespace verbshare {
namespace {

// Valid configs, whose text is chosen to mean something else to a careless writer or reader.
class ConfigMaker {
public:
    explicit ConfigMaker(unsigned seed) : random_(seed) {}

    Config make() {
        Config config{pick({"rdma", "example.com", "1e3", "null", "no"})};
        for (size_t count = below(4); config.pools.size() < count;) {
            config.pools.push_back(make_pool(config.pools.size()));
        }
        return config;
    }

private:
    using Choices = std::vector<std::string>;

    uint32_t below(uint32_t limit) { return random_() % limit; }
    bool coin() { return below(2) == 0; }
    std::string pick(const Choices& choices) { return choices[below(choices.size())]; }
    Choices some(const Choices& choices) {
        Choices picked;
        std::ranges::copy_if(choices, std::back_inserter(picked), [&](auto&) { return coin(); });
        return picked;
    }
    std::string text() {
        std::string made;
        for (uint32_t left = below(5); left > 0; --left) {
            made += pick({" ",    "#",    ": ", "\"",     "'",      "\\",     "\n",   "\r",
                          "\t",   "~",    "*a", "<<",     "{",      "- ",     "null", "010",
                          "\x01", "\x7f", "é",  "\u0085", "\u2028", "\ufeff", "😀"});
        }
        return made;
    }
    std::optional<uint32_t> units() {
        return coin() ? std::nullopt : std::optional<uint32_t>(coin() ? below(3) : random_());
    }

    Selectors make_selectors() {
        const Choices interfaces{"p0", "eth0.100", "null", "007", "-", "a@b"};
        Selectors selectors{.vendors = some({"15b3", "0010"}),
                            .device_ids = some({"1021", "1e10", "0b11", "a2dc"}),
                            .drivers = some({"mlx5_core", "true"}),
                            .if_names = some(interfaces),
                            .link_types = some({"ether", "infiniband"}),
                            .pci_addresses = some({"0000:10:10.0", "10000:00:1f.7"}),
                            .function_types = some({"pf", "vf", "sf"})};
        if (selectors.function_types.empty()) selectors.function_types = {"pf"};
        for (const std::string& interface : some(interfaces)) {
            PfName& name = selectors.pf_names.emplace_back(PfName{interface});
            while (coin()) {
                const uint32_t first = below(100);
                name.ranges.push_back({first, first + below(3)});
            }
        }
        return selectors;
    }

    PoolConfig make_pool(size_t index) {
        PoolConfig pool{.name = fmt::format("{}{}", pick({"mlx5_", "0x1", "1.", "A-"}), index),
                        .selectors = make_selectors(),
                        .thread_domains = units(),
                        .vars = units(),
                        .placement = static_cast<pb::Placement>(below(3)),
                        .rdma_cm = coin(),
                        .real_device_node = coin(),
                        .require_port_active = coin(),
                        .numa_hints = coin()};
        pool.preload = coin();
        pool.evict_over_use = coin();
        if (coin())
            pool.memlock = coin() ? kUnlimitedMemlock : (below(5000) + 1024ULL) << (10 + below(24));
        if (coin()) {
            pool.bundle = {fmt::format("{}{}", pick({"hca_", "a.io/0x", "1e"}), index), units(),
                           1 + below(100), below(3)};
        }
        pool.dra = !pool.bundle && pool.placement != pb::PLACEMENT_PER_DEVICE && coin();
        for (const std::string& name : some({"Z", "y", "_"})) {
            pool.env.emplace_back().set_name(fmt::format("{}{}", name, index));
            pool.env.back().set_value(text());
        }
        while (coin()) {
            pb::Mount& mount = pool.mounts.emplace_back();
            mount.set_host_path("/" + text());
            mount.set_container_path(fmt::format("/{}/{}{}", index, pool.mounts.size(), text()));
            mount.set_read_only(coin());
        }
        return pool;
    }

    std::mt19937 random_;
};

// Every field, gathered without format_config().
auto fields_of(const PoolConfig& pool) {
    const Selectors& is = pool.selectors;
    std::vector<std::string> rest;
    for (const PfName& name : is.pf_names) {
        rest.push_back(name.interface);
        for (const auto [first, last] : name.ranges) {
            rest.push_back(fmt::format("{} {}", first, last));
        }
    }
    for (const pb::Variable& variable : pool.env) {
        rest.push_back(variable.ShortDebugString());
    }
    for (const pb::Mount& mount : pool.mounts) {
        rest.push_back(mount.ShortDebugString());
    }
    if (const auto& bundle = pool.bundle) {
        rest.push_back(fmt::format("{} {} {} {}", bundle->name, bundle->count.value_or(~0U),
                                   bundle->thread_domains, bundle->vars));
    }
    return std::tuple(pool.preload, pool.memlock, pool.name, is.vendors, is.device_ids, is.drivers,
                      is.if_names, is.link_types, is.pci_addresses, is.function_types,
                      pool.thread_domains, pool.vars, pool.placement, pool.rdma_cm,
                      pool.real_device_node, pool.require_port_active, pool.numa_hints,
                      pool.evict_over_use, pool.dra, rest);
}

TEST(ConfigProperty, AnyConfigThatIsFormattedReadsBackTheSame) {
    ConfigMaker maker(test::seed());
    for (int round = 0; round < test::rounds(500, 50000); ++round) {
        const Config config = maker.make();
        for (const ConfigSyntax syntax : {ConfigSyntax::kYaml, ConfigSyntax::kJson}) {
            const std::string text = format_config(config, syntax);
            const LoadedConfig loaded = parse_config(text, "f");
            ASSERT_EQ(loaded.errors, std::vector<std::string>{}) << text;
            ASSERT_EQ(loaded.config.resource_prefix, config.resource_prefix);
            ASSERT_EQ(loaded.config.pools.size(), config.pools.size()) << text;
            for (size_t index = 0; index < config.pools.size(); ++index) {
                ASSERT_EQ(fields_of(loaded.config.pools[index]), fields_of(config.pools[index]))
                    << text;
            }
        }
    }
}

}  // namespace
}  // namespace verbshare
