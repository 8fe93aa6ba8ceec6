// Fails each step of each call in turn, and checks that the process and the context are then as
// they were. It needs a lease with two pages and a VAR.
//   failing-steps                the library's calls
//   failing-steps var-query      verbshare_map_var_handle, where the kernel has the query
//   failing-steps preload NODE   under verbshare exec, the preload's open of the lease
#include <infiniband/verbs.h>
#include <sys/stat.h>
#include <sys/wait.h>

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

std::string process_holdings() {
    return "fds " + std::to_string(count_entries("/proc/self/fd")) + ", mappings " +
           std::to_string(count_shared_mappings()) + ", bad closes " + std::to_string(bad_closes());
}

std::string holdings(const verbshare_device& device) {
    std::string text = process_holdings() + ", objects";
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
    // `can_fail` is false for calls that must succeed whichever step does not.
    explicit Trial(const verbshare_device& device, bool can_fail = true)
        : device_(device), can_fail_(can_fail) {}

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
            require(result <= 0 && ((can_fail_ && failed != nullptr) || result == 0),
                    where + verbshare_last_error());
            require(result == 0 || std::string(verbshare_last_error()).starts_with(name + ": "),
                    where + "the error does not name the call: " + verbshare_last_error());
            if (result == 0) require(undo() == 0, where + verbshare_last_error());
            if (result != 0) ++refused;
            tidy();
            const std::string after = holdings(device_);
            require(after == before, std::string(where).append(before).append(" became " + after));
            if (failed != nullptr) continue;
            require(refused > 0 || !can_fail_, name + " never failed");
            std::cout << name << ": " << step - 1 << " steps, " << refused << " fatal" << std::endl;
            return;
        }
    }

private:
    const verbshare_device& device_;
    bool can_fail_;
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

void try_first_export(const Trial& trial) {
    Token token{};
    Lease lease;
    Buffer buffer;
    trial.run(
        "verbshare_export_buffer", [&] { return verbshare_export_buffer(buffer.get(), &token); },
        [] { return 0; }, ENOMEM,
        [&] {
            lease = Lease::open();
            buffer = lease.alloc_buffer(1);
        },
        [&] {
            lease.import_buffer(Lease::export_buffer(buffer));
            buffer.reset();
            lease.close();
        });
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

void try_releasing(const Lease& lease) {
    const Trial trial(lease.device(), false);
    const auto nothing = [] { return 0; };
    verbshare_lease* opened = nullptr;
    const verbshare_device* device = nullptr;
    verbshare_td* td = nullptr;
    ibv_pd* pd = nullptr;
    const auto open_with_td = [&] {
        require(verbshare_open(nullptr, &opened) == 0 &&
                    verbshare_get_device(opened, 0, &device) == 0 &&
                    verbshare_alloc_td(device, &td) == 0,
                "no lease with a TD");
    };
    trial.run(
        "verbshare_close", [&] { return verbshare_close(opened); }, nothing, ENOMEM,
        [&] { open_with_td(), verbshare_free_td(td); });
    trial.run(
        "verbshare_free_td", [&] { return verbshare_free_td(td); },
        [&] { return verbshare_close(opened); }, ENOMEM, open_with_td);
    trial.run(
        "verbshare_unimport_pd", [&] { return verbshare_unimport_pd(lease.get(), pd); }, nothing,
        ENOMEM, [&] { verbshare_import_pd(lease.get(), lease.device().context, &pd); });
}

void try_var_query(const Trial& trial, const Lease& lease) {
    const uint32_t handle = lease.map_var(0)->handle;
    verbshare_var* var = nullptr;
    trial.run(
        "verbshare_map_var_handle",
        [&] { return verbshare_map_var_handle(&lease.device(), handle, &var); },
        [&] { return verbshare_unmap_var(var); });
}

// The preload opens the lease at its first look at a node, and keeps it. So each step needs a new
// process. Returns whether there was such a step.
bool fail_first_look(const char* node, int step) {
    const std::string before = process_holdings();
    struct stat status {};
    fail_step(step, ENOMEM);
    const int result = stat(node, &status);
    const char* failed = stop_failing();
    const std::string where = "the preload, step " + std::to_string(step) + ": ";
    require(result == 0 || failed != nullptr, where + "it failed by itself");
    const std::string after = process_holdings();
    require(result == 0 || after == before, where + before + " became " + after);
    alarm(60);
    while (stat(node, &status) != 0)
        usleep(10000);
    return failed != nullptr;
}

int try_preload(const char* node) {
    constexpr int kNoSuchStep = 2;
    for (int step = 1;; ++step) {
        const pid_t child = fork();
        if (child == 0) return fail_first_look(node, step) ? 0 : kNoSuchStep;
        int status = 0;
        waitpid(child, &status, 0);
        if (status == 0) continue;
        require(WEXITSTATUS(status) == kNoSuchStep && step > 1, "step " + std::to_string(step));
        std::cout << "the preload: " << step - 1 << " steps" << std::endl;
        return 0;
    }
}

}  // namespace
}  // namespace verbshare::test

int main(int argc, char** argv) try {
    using namespace verbshare::test;
    const std::string mode = argc > 1 ? argv[1] : "";
    if (mode == "preload" && argc > 2) return try_preload(argv[2]);
    auto lease = verbshare::Lease::open();
    const Trial trial(lease.device());
    if (mode == "var-query") return try_var_query(trial, lease), 0;
    try_opening(trial);
    try_tds(trial);
    try_objects(trial, lease);
    try_first_export(trial);
    try_exports(trial, lease);
    try_imports(trial, lease);
    try_freeing(trial, lease);
    try_releasing(lease);
    lease.close();
    return 0;
} catch (const std::exception& failure) {
    std::cout << "FAILED: " << failure.what() << std::endl;
    return 1;
}
