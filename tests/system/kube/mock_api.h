#pragma once

#include "kube/api_client.h"
#include "proto/state_dir.h"
#include "tests/support/checks.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

// A mock-api-server, whose first lines say what its files mean.
struct MockApi {
    MockApi() {
        set("token", "first\n");
        if (!server.says(" is the port")) throw std::runtime_error(server.output());
        options.port = std::stoi(server.output());
    }

    void set(const std::string& file, const std::string& text) const {
        must(replace_file(directory / file, text, 0600));
    }

    // How often its log has this text.
    int count(const std::string& text) const {
        const std::string log = server.output();
        int found = 0;
        for (size_t at = log.find(text); at != std::string::npos; at = log.find(text, at + 1)) {
            ++found;
        }
        return found;
    }

    Command kube(const StateDir& state, const std::string& node = "node-1") const {
        return {program("verbshare-kube"),
                "--node-name=" + node,
                "--api-host=127.0.0.1",
                "--api-port=" + std::to_string(options.port),
                "--state-dir=" + state.root.string(),
                "--service-account-dir=" + options.service_account.string()};
    }

    TempDir directory;
    Process server{{source_dir() / "tests/system/kube/mock-api-server", directory / ""}};
    kube::ApiClient::Options options{.host = "127.0.0.1", .service_account = directory / ""};
};

}  // namespace verbshare::test
