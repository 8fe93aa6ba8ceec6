#pragma once

#include <cstdint>
#include <string>

#include "ctl/report.pb.h"

// Reports as text for people. They are made from the same messages as the JSON, so the two agree.
namespace verbshare::ctl {

// `now` is in Unix seconds.
std::string render(const report::Status& status, int64_t now);
std::string render(const report::Devices& devices, int64_t now);
std::string render(const report::Pause& pause, int64_t now);
std::string render(const report::Doctor& doctor, int64_t now);

}  // namespace verbshare::ctl
