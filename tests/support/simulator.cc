#include "tests/support/simulator.h"

#include "sim/control.h"
#include "tests/support/checks.h"

namespace verbshare::test {

Simulator::Simulator(const std::vector<std::string>& options) {
    serve(options);
}

Simulator::Simulator(const Topology& topology, const std::vector<std::string>& options) {
    std::vector<std::string> all = options;
    all.insert(all.end(), {"--topology", directory_.write("topology.yaml", topology.yaml)});
    serve(all);
}

void Simulator::serve(const std::vector<std::string>& options) {
    Command command{program("verbshare-sim"), "serve", "--dir", directory()};
    command.insert(command.end(), options.begin(), options.end());
    daemon_ = std::make_unique<Process>(command);
    if (!daemon_->says("simulator ready")) {
        throw std::runtime_error("the simulator did not start:\n" + daemon_->output());
    }
}

Environment Simulator::environment() const {
    Environment environment{{"LD_PRELOAD", directory() / "lib/libverbshare-sim.so"},
                            {"SYSFS_PATH", sysfs()},
                            {"VERBSHARE_SIM_DIR", directory()}};
    if (sanitized()) {
        // ASan refuses to start behind a preload unless it is told that this is meant.
        const char* own = getenv("ASAN_OPTIONS");
        environment["ASAN_OPTIONS"] =
            std::string(own != nullptr ? own : "") + ":verify_asan_link_order=0";
    }
    return environment;
}

std::string Simulator::control(const std::vector<std::string>& words) const {
    return must(sim::control(directory(), words));
}

void Simulator::fault(const std::string& device, const std::string& fault,
                      const std::vector<std::string>& options) const {
    Command command{program("verbshare-sim"), "fault", "--dir", directory(), device, fault};
    command.insert(command.end(), options.begin(), options.end());
    if (const Outcome outcome = run(command); outcome.status != 0) {
        throw std::runtime_error(outcome.output);
    }
}

void Simulator::fail(const std::string& device, const std::string& kind, int nth, int error) const {
    control({"fail", device, kind, std::to_string(nth), std::to_string(error)});
}

bool Simulator::cancel_failure(const std::string& device) const {
    return parse_counts(control({"cancel", device})).at("cancelled") != 0;
}

Counts Simulator::books(const std::string& device) const {
    return parse_books(control({"books", device}));
}

Counts Simulator::commands(const std::string& device) const {
    return parse_counts(control({"commands", device}));
}

Counts Simulator::calls(const std::string& device) const {
    return parse_counts(control({"calls", device}));
}

}  // namespace verbshare::test
