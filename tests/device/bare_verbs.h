#pragma once

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>

#include <memory>

#include "tests/support/checks.h"
#include "tests/support/nic.h"

// For tests of the driver itself, with no agent and no lease. What passes on the real driver must
// pass on the simulator.
namespace verbshare::test::bare {

// A verbs object, and the call that destroys it. Throws if it could not be made.
template <typename T, typename Destroy>
std::shared_ptr<T> own(T* object, Destroy destroy) {
    if (object == nullptr) throw std::system_error(errno, std::generic_category());
    return {object, destroy};
}

// The errno of a call that should have returned null, or 0.
inline int refusal(const void* object) {
    return object == nullptr ? errno : 0;
}

// What poll reports at once.
inline int poll_now(int fd) {
    pollfd state{.fd = fd, .events = POLLIN};
    poll(&state, 1, 0);
    return state.revents;
}

inline std::optional<ibv_event_type> next_event(ibv_context* context) {
    ibv_async_event event{};
    if (!eventually([&] { return (poll_now(context->async_fd) & POLLIN) != 0; }) ||
        ibv_get_async_event(context, &event) != 0) {
        return std::nullopt;
    }
    ibv_ack_async_event(&event);
    return event.event_type;
}

class NicTest : public testing::Test {
protected:
    void SetUp() override {
        nic = Nic::first();
        if (!nic) GTEST_SKIP() << "no mlx5 device";
        if (!nic->emulated()) GTEST_SKIP() << "this checks a rig, and would disturb a card";
    }

    std::shared_ptr<ibv_context> open_device() const {
        const auto list = own(ibv_get_device_list(nullptr), ibv_free_device_list);
        ibv_device** device = list.get();
        while (*device != nullptr && ibv_get_device_name(*device) != nic->name()) {
            ++device;
        }
        mlx5dv_context_attr attr{.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
        return own(*device != nullptr ? mlx5dv_open_device(*device, &attr) : nullptr,
                   ibv_close_device);
    }

    std::optional<Nic> nic;
};

}  // namespace verbshare::test::bare
