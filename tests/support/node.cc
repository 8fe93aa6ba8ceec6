#include "tests/support/node.h"

#include <sys/mman.h>

#include <iostream>

#include "proto/problem.h"
#include "proto/unit.h"
#include "tests/support/played_plugin.h"

namespace verbshare::test {

using namespace std::chrono_literals;

Node::Node(Environment nics, const std::string& config) : environment_(std::move(nics)) {
    restart_with(config);
}

Node::~Node() {
    print_log_on_failure("agent", agent_.get());
}

void Node::print_log_on_failure(const char* name, const Process* daemon) {
    if (daemon != nullptr && (testing::Test::HasFailure() || std::uncaught_exceptions() > 0)) {
        std::cout << "The " << name << "'s log:\n" << daemon->output();
    }
}

void Node::boot(const NodeSpec& spec) {
    if (!simulator_) start_simulator(spec);
    restart_with(spec.config);
}

void Node::start_simulator(const NodeSpec& spec) {
    simulator_ = spec.topology.empty()
                     ? std::make_unique<Simulator>(spec.nics)
                     : std::make_unique<Simulator>(Topology{spec.topology}, spec.nics);
    environment_ = simulator_->environment();
}

void Node::set_config(const std::string& config) {
    scratch_.write("config.yaml", config);
}

void Node::start_agent(const Command& options) {
    agent_.reset();
    Command command{program("verbshare-agent"), "--state-dir", state_.root, "--config",
                    scratch_ / "config.yaml"};
    command.insert(command.end(), options.begin(), options.end());
    Environment environment = environment_;
    if (agent_faults_) {
        environment["LD_PRELOAD"].insert(0, test_program("libsystem-faults.so") + " ");
        environment[SystemFaults::kVariable] = scratch_ / "faults";
    }
    agent_ = std::make_unique<Process>(command, environment);
    if (!agent_->says("agent ready")) {
        throw std::runtime_error("the agent did not start:\n" + agent_->output());
    }
}

void Node::restart_with(const std::string& config) {
    set_config(config);
    start_agent();
}

SystemFaults& Node::agent_faults() {
    if (agent_faults_) return *agent_faults_;
    const Path path = scratch_.write("faults", std::string(sizeof(SystemFaults), '\0'));
    const Fd file = must(open_file(path.c_str(), O_RDWR));
    void* mapped =
        mmap(nullptr, sizeof(SystemFaults), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped == MAP_FAILED) throw std::runtime_error("cannot map " + path.native());
    agent_faults_.reset(static_cast<SystemFaults*>(mapped),
                        [](void* at) { munmap(at, sizeof(SystemFaults)); });
    return *agent_faults_;
}

PlayedPlugin& Node::played_plugin() const {
    if (!played_plugin_) played_plugin_ = std::make_shared<PlayedPlugin>(state_);
    return *played_plugin_;
}

Result<pb::Reply> Node::call(const pb::Request& request) const {
    return call_agent(state_, request, 120s);
}

pb::Status Node::status() const {
    pb::Request request;
    request.mutable_status();
    return must(call(request)).status();
}

pb::DeviceStatus Node::device(const std::string& address) const {
    const pb::Status now = status();
    for (const pb::DeviceStatus& each : now.devices()) {
        if (each.address() == address) return each;
    }
    throw std::runtime_error("no " + address + " in:\n" + now.DebugString());
}

std::string Node::notes(const std::string& address) const {
    std::string text;
    const pb::DeviceStatus found = device(address);
    for (const pb::Problem& note : found.notes()) {
        text.append(text.empty() ? "" : "\n").append(sentence_of(note));
    }
    return text;
}

std::vector<std::string> Node::problems() const {
    std::vector<std::string> sentences;
    std::ranges::transform(status().problems(), std::back_inserter(sentences), sentence_of);
    return sentences;
}

pb::Inventory Node::inventory() const {
    pb::Inventory inventory;
    must(read_state(state_.inventory(), inventory));
    return inventory;
}

Lines Node::offers() const {
    Lines lines;
    const pb::Inventory offered = inventory();
    for (const pb::Resource& resource : offered.resources()) {
        for (const pb::Offer& offer : resource.offers()) {
            Text<255> line(resource.name(), " ", offer.address(), " ", offer.units());
            if (!offer.unhealthy().empty()) line.append(", ", offer.unhealthy_size());
            if (offer.has_fault()) line.append(" ", offer.fault().reason());
            lines.emplace_back(line.view());
        }
    }
    return lines;
}

testing::AssertionResult Node::comes_to_offer(const Lines& expected) const {
    if (eventually([&] { return offers() == expected; })) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it offers " << testing::PrintToString(offers());
}

bool Node::at_rest() const {
    const pb::Status now = status();
    return now.leases().empty() && std::ranges::all_of(now.devices(), [](const auto& device) {
               return device.stock_pages() == device.wanted_pages() &&
                      device.stock_vars() == device.wanted_vars();
           });
}

std::vector<std::string> Node::units(pb::UnitKind kind, uint32_t first, uint32_t count) const {
    const pb::Inventory offered = inventory();
    for (const pb::Resource& resource : offered.resources()) {
        if (resource.kind() != kind || resource.offers().empty()) continue;
        if (first + count > resource.offers(0).units()) break;
        std::vector<std::string> ids;
        for (uint32_t index = first; index < first + count; ++index) {
            ids.push_back(unit_id(resource.offers(0).address(), kind, index));
        }
        return ids;
    }
    throw std::runtime_error("too few units in:\n" + offered.DebugString());
}

Path Node::allocate(const std::vector<std::string>& units) {
    const Unit first = must(parse_unit(units.at(0)));
    const pb::Inventory offered = inventory();
    pb::GrantRecord record;
    for (const pb::Resource& resource : offered.resources()) {
        for (const pb::Offer& offer : resource.offers()) {
            if (resource.kind() != first.kind || offer.address() != first.address) continue;
            record.set_resource(resource.name());
            record.set_pool(resource.pool());
        }
    }
    record.mutable_units()->Assign(units.begin(), units.end());
    record.set_pod_files(offered.pod_files());
    return played_plugin().allocate(record);
}

Result<> Node::start(const std::vector<std::string>& units, const std::vector<std::string>& linked,
                     uint32_t timeout_ms) const {
    const auto names = played_plugin().start(units, linked);
    if (!names) return names.error();
    pb::Request request;
    request.mutable_start()->mutable_grants()->Assign(names->begin(), names->end());
    request.mutable_start()->set_timeout_ms(timeout_ms);
    if (auto reply = call(request); !reply) return reply.error();
    return {};
}

void Node::list_owners(const std::map<std::string, std::vector<std::string>>& units_by_pod) const {
    pb::Request request;
    *request.mutable_use() = played_plugin().list(units_by_pod);
    must(call(request));
}

Environment Node::container(const std::vector<Path>& grants) {
    const Path mounts = scratch_ / random_name();
    must(make_directory(mounts, 0755));
    for (const Path& grant : grants) {
        pb::GrantRecord record;
        must(read_state(grant / kGrantRecordFile, record));
        std::filesystem::create_symlink(grant, mounts / short_resource_name(record.resource()));
    }
    Environment inside = environment_;
    inside["VERBSHARE_GRANTS"] = mounts;
    return inside;
}

Environment Node::new_container(uint32_t td_units, uint32_t var_units) {
    std::vector<Path> grants;
    std::array<std::vector<std::string>, 2> ids;
    for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
        const uint32_t count = kind == pb::UNIT_KIND_TD ? td_units : var_units;
        if (count == 0) continue;
        ids[kind] = units(kind, next_unit_[kind], count);
        next_unit_[kind] += count;
        grants.push_back(allocate(ids[kind]));
    }
    if (ids[0].empty()) std::swap(ids[0], ids[1]);
    must(start(ids[0], ids[1]));
    return container(grants);
}

testing::AssertionResult Node::moves_data(const std::vector<std::string>& units) {
    const Path grant = allocate(units);
    if (const auto started = start(units); !started) {
        return testing::AssertionFailure() << started.error().message.c_str();
    }
    const Outcome hello = run({program("verbshare-hello")}, container({grant}));
    return testing::AssertionResult(hello.status == 0) << hello.output;
}

Command holding_hello() {
    return {program("verbshare-hello"), "--hold"};
}

}  // namespace verbshare::test
