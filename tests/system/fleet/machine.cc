#include "tests/system/fleet/machine.h"

namespace verbshare::test {

Lines Machine::offers() const {
    Lines lines;
    const pb::Inventory inventory = node.inventory();
    for (const pb::Resource& resource : inventory.resources()) {
        for (const pb::Offer& offer : resource.offers()) {
            Text<255> line(resource.name(), " ", offer.address(), " ", offer.units());
            if (!offer.unhealthy().empty()) line.append(", ", offer.unhealthy_size());
            if (offer.has_fault()) line.append(" ", offer.fault().reason());
            lines.emplace_back(line.view());
        }
    }
    return lines;
}

testing::AssertionResult Machine::comes_to_offer(const Lines& expected) const {
    if (eventually([&] { return offers() == expected; })) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it offers " << testing::PrintToString(offers());
}

pb::DeviceStatus Machine::device(const std::string& address) const {
    const pb::Status status = node.status();
    for (const pb::DeviceStatus& each : status.devices()) {
        if (each.address() == address) return each;
    }
    throw std::runtime_error("no " + address + " in:\n" + status.DebugString());
}

std::string Machine::notes(const std::string& address) const {
    std::string text;
    const pb::DeviceStatus found = device(address);
    for (const std::string& note : found.notes()) {
        text.append(text.empty() ? "" : "\n").append(note);
    }
    return text;
}

void Machine::restart_with(const std::string& config) {
    node.set_config(config);
    node.start_agent();
}

testing::AssertionResult Machine::moves_data(const Lines& units) {
    const Path grant = node.allocate(units);
    if (const auto started = node.start(units); !started) {
        return testing::AssertionFailure() << started.error().message.c_str();
    }
    const Outcome hello = run({program("verbshare-hello")}, node.container({grant}));
    return testing::AssertionResult(hello.status == 0) << hello.output;
}

Command holding_hello() {
    return {program("verbshare-hello"), "--hold"};
}

}  // namespace verbshare::test
