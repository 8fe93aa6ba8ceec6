#include <fmt/core.h>
#include <yaml-cpp/emitter.h>

#include "agent/config/config.h"
#include "agent/config/spelling.h"

namespace verbshare {
namespace {

// Users' text is always quoted, since other YAML readers take 1021 or `no` for something else.
class Writer {
public:
    explicit Writer(ConfigSyntax syntax) {
        if (syntax == ConfigSyntax::kYaml) {
            out_.SetOutputCharset(YAML::EscapeNonAscii);
            return;
        }
        out_.SetOutputCharset(YAML::EscapeAsJson);
        out_.SetStringFormat(YAML::DoubleQuoted);
        out_.SetMapFormat(YAML::Flow);
        out_.SetSeqFormat(YAML::Flow);
    }

    std::string write(const Config& config) {
        out_ << YAML::BeginMap << "version"
             << "v1";
        text("resourcePrefix", config.resource_prefix);
        open("pools", YAML::BeginSeq, config.pools.empty());
        for (const PoolConfig& pool : config.pools) {
            write(pool);
        }
        out_ << YAML::EndSeq << YAML::EndMap;
        return out_.c_str();
    }

private:
    void open(const char* key, YAML::EMITTER_MANIP begin, bool on_one_line) {
        out_ << key;
        if (on_one_line) out_ << YAML::Flow;
        out_ << begin;
    }

    void text(const char* key, const std::string& value) {
        out_ << key << YAML::DoubleQuoted << value;
    }

    void list(const char* key, const std::vector<std::string>& values) {
        open(key, YAML::BeginSeq, true);
        for (const std::string& value : values) {
            out_ << YAML::DoubleQuoted << value;
        }
        out_ << YAML::EndSeq;
    }

    void count(const char* key, std::optional<uint32_t> units) {
        out_ << key;
        units ? out_ << *units : out_ << "auto";
    }

    void write(const Selectors& selectors) {
        std::vector<std::string> pf_names;
        pf_names.reserve(selectors.pf_names.size());
        for (const PfName& name : selectors.pf_names) {
            pf_names.push_back(format_pf_name(name));
        }
        open("selectors", YAML::BeginMap, false);
        list("vendors", selectors.vendors);
        list("deviceIDs", selectors.device_ids);
        list("drivers", selectors.drivers);
        list("ifNames", selectors.if_names);
        list("linkTypes", selectors.link_types);
        list("pciAddresses", selectors.pci_addresses);
        list("pfNames", pf_names);
        list("functionTypes", selectors.function_types);
        out_ << YAML::EndMap;
    }

    void write_container(const PoolConfig& pool) {
        open("container", YAML::BeginMap, false);
        open("env", YAML::BeginMap, pool.env.empty());
        for (const pb::Variable& variable : pool.env) {
            out_ << YAML::DoubleQuoted << variable.name() << YAML::DoubleQuoted << variable.value();
        }
        out_ << YAML::EndMap;
        open("mounts", YAML::BeginSeq, pool.mounts.empty());
        for (const pb::Mount& mount : pool.mounts) {
            out_ << YAML::BeginMap;
            text("hostPath", mount.host_path());
            text("containerPath", mount.container_path());
            out_ << "readOnly" << mount.read_only() << YAML::EndMap;
        }
        out_ << YAML::EndSeq << YAML::EndMap;
    }

    void write(const PoolConfig& pool) {
        out_ << YAML::BeginMap;
        text("resourceName", pool.name);
        write(pool.selectors);
        count("threadDomains", pool.thread_domains);
        count("vars", pool.vars);
        out_ << "placement" << std::string(config::kPlacements.at(pool.placement));
        out_ << "rdmaCM" << pool.rdma_cm;
        out_ << "deviceNode" << std::string(config::kDeviceNodes.at(pool.real_device_node ? 1 : 0));
        out_ << "requirePortActive" << pool.require_port_active;
        out_ << "numaHints" << pool.numa_hints;
        write_container(pool);
        out_ << YAML::EndMap;
    }

    YAML::Emitter out_;
};

}  // namespace

std::string format_config(const Config& config, ConfigSyntax syntax) {
    return Writer(syntax).write(config);
}

std::string format_pf_name(const PfName& name) {
    std::string text = name.interface;
    char separator = '#';
    for (const auto [first, last] : name.ranges) {
        text += first == last ? fmt::format("{}{}", separator, first)
                              : fmt::format("{}{}-{}", separator, first, last);
        separator = ',';
    }
    return text;
}

}  // namespace verbshare
