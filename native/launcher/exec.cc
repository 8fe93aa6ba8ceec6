#include "native/launcher/exec.h"

#include <dlfcn.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstring>

#include "base/child.h"
#include "native/launcher/placeholders.h"
#include "native/launcher/report.h"
#include "native/lease/holding.h"
#include "native/lease/owned.h"
#include "native/lease/registers.h"
#include "native/preload/complain.h"
#include "native/preload/hooks.h"

#pragma weak verbshare_load_preload

namespace verbshare::launcher {
namespace {

Result<> set_variable(const char* name, const char* value) {
    if (setenv(name, value, 1) != 0) return fail_errno("cannot set ", name);
    return {};
}

// Ours goes first: it must see each command before a preload that carries commands out.
Result<> add_preload() {
    const auto preload = find_preload();
    if (!preload) return preload.error();
    const char* others = getenv("LD_PRELOAD");
    if (others == nullptr) others = "";
    if (std::string_view(others, strcspn(others, ": ")) == preload->view()) return {};
    // Before glibc 2.34 the preload needs this library, which a later image may lack.
    const bool has_libpthread = dlopen("libpthread.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
    char* list = nullptr;
    if (asprintf(&list, "%s%s%s%s", preload->c_str(), *others != '\0' ? ":" : "", others,
                 has_libpthread ? ":libpthread.so.0" : "") < 0) {
        return lease::no_memory();
    }
    const lease::Owned<char> owned(list);
    return set_variable("LD_PRELOAD", list);
}

// libmlx5 has one setting for all devices. Those without BlueFlame need no page.
const lease::HeldDevice* device_with_fewest_pages(const lease::HeldDevices& devices) {
    const lease::HeldDevice* fewest = nullptr;
    for (uint32_t index = 0; index < devices.size(); ++index) {
        if (!devices[index].has_blueflame()) continue;
        if (fewest == nullptr || devices[index].header().page_count < fewest->header().page_count) {
            fewest = &devices[index];
        }
    }
    return fewest;
}

// Each context then asks for that share of the pages, and gets as much of it as is free.
Result<> divide_pages(const lease::HeldDevices& devices, uint32_t processes) {
    const lease::HeldDevice* device = device_with_fewest_pages(devices);
    if (device == nullptr || processes == 0) return {};
    const auto share =
        lease::plan_registers(device->header().page_count / processes, getpagesize());
    auto set = set_variable(lease::kTotalVariable, Text<15>(share.total).c_str());
    return set ? set_variable(lease::kDedicatedVariable, Text<15>(share.dedicated).c_str()) : set;
}

Result<Text<63>> value_of(Field field, const lease::HeldDevice& device) {
    if (field == Field::kPd) return Text<63>(device.header().pd_handle);
    if (field == Field::kPci) return Text<63>(device.header().address.data());
    if (field == Field::kIbdev) return Text<63>(device.header().name.data());
    // Only a command that asks for the fd inherits it.
    if (fcntl(device.uverbs.get(), F_SETFD, 0) != 0) return fail_errno("cannot pass on {fd}");
    return Text<63>(device.uverbs.get());
}

Result<> write_filled(FILE* out, const char* word, const lease::HeldDevices& devices) {
    for (std::string_view rest = word; !rest.empty();) {
        const Piece piece = take_piece(rest);
        fwrite(piece.text.data(), 1, piece.text.size(), out);
        if (!piece.field) continue;
        if (piece.device >= devices.size()) {
            return fail(ENODEV, "the lease's last device is ", devices.size() - 1,
                        ", so this cannot be filled in: ", word);
        }
        const auto value = value_of(*piece.field, devices[piece.device]);
        if (!value) return value.error();
        fputs(value->c_str(), out);
    }
    return {};
}

// The new words last as long as the process, like those that they replace.
Result<> fill_placeholders(std::span<char*> command, const lease::HeldDevices& devices) {
    for (char*& word : command) {
        if (strchr(word, '{') == nullptr) continue;
        char* filled = nullptr;
        size_t size = 0;
        FILE* out = open_memstream(&filled, &size);
        if (out == nullptr) return lease::no_memory();
        auto written = write_filled(out, word, devices);
        if (fclose(out) != 0) return lease::no_memory();
        word = filled;
        if (!written) return written;
    }
    return {};
}

// It grows whenever a process opens a device of the lease. No value under an agent of 0.1.0.
std::optional<uint64_t> count_opens(const lease::HeldDevices& devices) {
    uint64_t opens = 0;
    for (uint32_t index = 0; index < devices.size(); ++index) {
        if (!devices[index].owners) return std::nullopt;
        const wire::Owners& owners = *devices[index].owners;
        const uint32_t slots = std::min(owners.slots_used.load(), wire::kMaxSlots);
        for (uint32_t slot = wire::kSweepersSlot + 1; slot < slots; ++slot) {
            opens += (owners.generations[slot] + 1) / 2;
        }
    }
    return opens;
}

// A program that has lost the preload runs none of our code, so only its launcher can say why it
// found no device. With the first stage in the container, no program loses it that way.
void explain_failure_to_open(int wait_status) {
    const int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
    const bool never_ran = status == 126 || status == 127;
    if (status == 0 || never_ran || verbshare_load_preload != nullptr) return;
    complain(
        "the command failed, and opened no RDMA device. If it found none, it has lost LD_PRELOAD: "
        "a script replaced that variable, or the program is setuid or has a file capability; use a "
        "bundle, or set preload: true in the pool");
}

}  // namespace

Result<Text<PATH_MAX>> find_preload() {
    std::array<char, PATH_MAX> prefix{};
    if (readlink("/proc/self/exe", prefix.data(), prefix.size() - 1) < 0) {
        return fail(errno, "cannot read /proc/self/exe").with_fix("mount /proc");
    }
    for (int level = 0; level < 2; ++level) {
        if (char* slash = strrchr(prefix.data(), '/')) *slash = '\0';
    }
    const Text<PATH_MAX> path(prefix.data(), "/lib/libverbshare-preload.so");
    if (access(path.c_str(), R_OK) != 0) {
        return fail(errno, "cannot read ", path)
            .with_fix(
                "run /run/verbshare/bin/verbshare, or keep bin/ "
                "and lib/ side by side");
    }
    if (strpbrk(path.c_str(), ": ") != nullptr) {
        return fail(EINVAL, "LD_PRELOAD cannot name ", path)
            .with_fix("install verbshare under a path with no space or colon");
    }
    return path;
}

Result<int> exec(const Arguments& arguments) {
    if (auto added = add_preload(); !added) return added.error();
    const auto usage = arguments.report ? lease::share_peak_usage() : nullptr;
    if (!usage) return usage.error();

    const auto holding = lease::Holding::open();
    if (!holding) return holding.error();
    const lease::HeldDevices& devices = (*holding)->devices();
    if (auto divided = divide_pages(devices, arguments.processes); !divided) return divided.error();
    if (arguments.placeholders) {
        if (auto filled = fill_placeholders(arguments.command, devices); !filled)
            return filled.error();
    }
    if (arguments.report) begin_report(**usage, devices);

    const auto opens_before = count_opens(devices);
    Child child;
    const auto started = child.start([&] { exec_command(arguments.command.data(), complain); });
    if (!started) return started.error();
    const int wait_status = child.wait();
    if (opens_before && count_opens(devices) == opens_before) explain_failure_to_open(wait_status);
    if (arguments.report) print_report(**usage, devices, arguments.json);
    return end_like(wait_status);
}

}  // namespace verbshare::launcher
