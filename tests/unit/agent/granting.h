#pragma once

#include <gmock/gmock.h>

#include "agent/grants/holds.h"
#include "tests/model/grant_files.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// Empty after a success.
template <typename T>
std::string message_of(const Result<T>& result) {
    return result ? "" : result.error().message.c_str();
}

class Granting : public testing::Test {
protected:
    Granting() { must(state_.create()); }

    Path write(const std::vector<std::string>& units) {
        return write_grant(state_, record_of(units));
    }
    GrantPtr grant(const std::vector<std::string>& units) {
        return must(load_grant(write(units), ""));
    }

    TempDir directory_;
    StateDir state_{directory_.path()};
};

}  // namespace verbshare::test
