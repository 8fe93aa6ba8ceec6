// Fails each step of each call in turn, and checks that the process and the context are then as
// they were. It needs a lease with two pages and a VAR.
#include <infiniband/verbs.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <string>
#include <verbshare.hpp>

#include "tests/device/programs/failure_injection.h"
#include "uverbs/objects.h"

namespace verbshare::test {
namespace {

using uverbs::Object;

size_t count_entries(const char* directory) {
    return std::distance(std::filesystem::directory_iterator(directory), {});
}

// Shared mappings are the device's pages and the buffers. Private ones are malloc's business.
size_t count_shared_mappings() {
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
        if (line[line.find(' ') + 4] == 's') ++count;
    }
    return count;
}

std::string holdings(const verbshare_device& device) {
    std::string text = "fds " + std::to_string(count_entries("/proc/self/fd")) + ", mappings " +
                       std::to_string(count_shared_mappings()) + ", bad closes " +
                       std::to_string(bad_closes()) + ", objects";
    for (const Object type :
         {Object::kPd, Object::kUar, Object::kVar, Object::kDevx, Object::kMr, Object::kUmem}) {
        std::array<uint32_t, 64> handles{};
        const auto listed = uverbs::list_handles(device.context->cmd_fd, type, handles);
        text += listed ? " " + std::to_string(listed->size()) : " ?";
    }
    return text;
}

void require(bool condition, const std::string& complaint) {
    if (!condition) throw std::runtime_error(complaint);
}

class Trial {
public:
    explicit Trial(const verbshare_device& device) : device_(device) {}

    // `prepare` and `tidy` surround each attempt, for a call whose steps a success would cache.
    void run(
        const std::string& name, const std::function<int()>& call, const std::function<int()>& undo,
        int error = ENOMEM, const std::function<void()>& prepare = [] {},
        const std::function<void()>& tidy = [] {}) const {
        int refused = 0;
        for (int step = 1;; ++step) {
            const std::string before = holdings(device_);
            prepare();
            fail_step(step, error);
            const int result = call();
            const char* failed = stop_failing();
            const std::string where = name + ", step " + std::to_string(step) + " (" +
                                      (failed != nullptr ? failed : "none") + "): ";
            require(result <= 0 && (failed != nullptr || result == 0),
                    where + verbshare_last_error());
            require(result == 0 || std::string(verbshare_last_error()).starts_with(name + ": "),
                    where + "the error does not name the call: " + verbshare_last_error());
            if (result == 0) require(undo() == 0, where + verbshare_last_error());
            if (result != 0) ++refused;
            tidy();
            const std::string after = holdings(device_);
            require(after == before, std::string(where).append(before).append(" became " + after));
            if (failed != nullptr) continue;
            require(refused > 0, name + " never failed");
            std::cout << name << ": " << step - 1 << " steps, " << refused << " fatal" << std::endl;
            return;
        }
    }

private:
    const verbshare_device& device_;
};

void try_opening(const Trial& trial) {
    verbshare_lease* opened = nullptr;
    const auto open = [&] { return verbshare_open(nullptr, &opened); };
    const auto close = [&] { return verbshare_close(opened); };
    // libibverbs closes the fd after some failures, and not after others that have the same errno.
    trial.run("verbshare_open", open, close, ENODEV);
}

void try_tds(const Trial& trial) {
    Lease lease;
    verbshare_td* td = nullptr;
    const auto alloc = [&] { return verbshare_alloc_td(&lease.device(), &td); };
    const auto check_pages_and_close = [&] {
        // Another context can take every page but the one that this may have kept.
        const Lease other = Lease::open();
        const Td first = other.alloc_td();
        const Td second = lease.alloc_td();
    };
    trial.run(
        "verbshare_alloc_td", alloc, [&] { return verbshare_free_td(td); }, ENOMEM,
        [&] { lease = Lease::open(); },
        [&] {
            check_pages_and_close();
            lease.close();
        });
}

void try_objects(const Trial& trial, const Lease& lease) {
    const verbshare_device* device = &lease.device();
    verbshare_var* var = nullptr;
    verbshare_buffer* buffer = nullptr;
    ibv_pd* pd = nullptr;
    trial.run(
        "verbshare_map_var", [&] { return verbshare_map_var(device, 0, &var); },
        [&] { return verbshare_unmap_var(var); });
    trial.run(
        "verbshare_alloc_buffer", [&] { return verbshare_alloc_buffer(device, 5000, 0, &buffer); },
        [&] { return verbshare_free_buffer(buffer); });
    trial.run(
        "verbshare_import_pd",
        [&] { return verbshare_import_pd(lease.get(), device->context, &pd); },
        [&] { return verbshare_unimport_pd(lease.get(), pd); });
}

void try_exports(const Trial& trial, const Lease& lease) {
    Token token{};
    Buffer buffer = lease.alloc_buffer(1);
    Lease::export_buffer(buffer);  // the first export opens an fd that lasts until the close
    buffer.reset();
    ibv_mr* mr = nullptr;
    const auto nothing = [] { return 0; };
    trial.run(
        "verbshare_export_buffer", [&] { return verbshare_export_buffer(buffer.get(), &token); },
        nothing, ENOMEM, [&] { buffer = lease.alloc_buffer(1); }, [&] { buffer.reset(); });
    trial.run(
        "verbshare_export_mr", [&] { return verbshare_export_mr(lease.get(), mr, &token); },
        nothing, ENOMEM, [&] { mr = ibv_reg_mr(lease.device().pd, &token, sizeof token, 0); },
        [&] { ibv_dereg_mr(mr); });
}

void try_imports(const Trial& trial, const Lease& lease) {
    const Buffer original = lease.alloc_buffer(1);
    ibv_mr* registered = ibv_reg_mr(lease.device().pd, original->addr, 1, 0);
    const Token buffer_token = Lease::export_buffer(original);
    const Token mr_token = lease.export_mr(registered);
    const Token var_token = Lease::export_var(lease.map_var(0));
    verbshare_buffer* buffer = nullptr;
    verbshare_var* var = nullptr;
    ibv_mr* mr = nullptr;
    for (const int fd : {-1, original->fd}) {
        trial.run(
            "verbshare_import_buffer",
            [&] { return verbshare_import_buffer(lease.get(), &buffer_token, fd, &buffer); },
            [&] { return verbshare_unimport_buffer(buffer); });
    }
    trial.run(
        "verbshare_import_mr", [&] { return verbshare_import_mr(lease.get(), &mr_token, &mr); },
        [&] { return verbshare_unimport_mr(lease.get(), mr); });
    trial.run(
        "verbshare_import_var", [&] { return verbshare_import_var(lease.get(), &var_token, &var); },
        [&] { return verbshare_unmap_var(var); });
    ibv_dereg_mr(registered);
}

void try_freeing(const Trial& trial, const Lease& lease) {
    verbshare_buffer* buffer = nullptr;
    trial.run(
        "verbshare_free_buffer", [&] { return verbshare_free_buffer(buffer); },
        [&] { return buffer = nullptr, 0; }, ENOMEM,
        [&] { verbshare_alloc_buffer(&lease.device(), 1, 0, &buffer); },
        [&] { require(buffer == nullptr || verbshare_free_buffer(buffer) == 0, "a second free"); });
}

}  // namespace
}  // namespace verbshare::test

int main() try {
    using namespace verbshare::test;
    auto lease = verbshare::Lease::open();
    const Trial trial(lease.device());
    try_opening(trial);
    try_tds(trial);
    try_objects(trial, lease);
    try_exports(trial, lease);
    try_imports(trial, lease);
    try_freeing(trial, lease);
    lease.close();
    return 0;
} catch (const std::exception& failure) {
    std::cout << "FAILED: " << failure.what() << std::endl;
    return 1;
}
