#pragma once

#include <string>

#include "proto/control_channel.h"

// Each command prints its report and returns the exit status.
namespace verbshare::ctl {

struct Options {
    StateDir state{kDefaultStateDir};
    bool json = false;
};

int show_status(const Options& options);
int show_devices(const Options& options);
int run_doctor(const Options& options);
int set_paused(const Options& options, const std::string& device, bool paused);
int ping(const Options& options);

Result<pb::Status> fetch_status(const StateDir& state);

}  // namespace verbshare::ctl
