#include "native/launcher/exec.h"

#include <cstdio>
#include <cstring>

#include "base/child.h"
#include "native/launcher/placeholders.h"
#include "native/launcher/report.h"
#include "native/lease/holding.h"
#include "native/lease/owned.h"
#include "native/lease/registers.h"
#include "native/preload/complain.h"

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
    if (others == nullptr || *others == '\0') return set_variable("LD_PRELOAD", preload->c_str());
    if (std::string_view(others, strcspn(others, ": ")) == preload->view()) return {};
    char* list = nullptr;
    if (asprintf(&list, "%s:%s", preload->c_str(), others) < 0) return lease::no_memory();
    const lease::Owned<char> owned(list);
    return set_variable("LD_PRELOAD", list);
}

// libmlx5 has one setting for all devices. Those without BlueFlame need no page.
const lease::HeldDevice* device_with_fewest_pages(const lease::HeldDevices& devices) {
    const lease::HeldDevice* fewest = nullptr;
    for (uint32_t index = 0; index < devices.size(); ++index) {
        const uint32_t pages = devices[index].header().page_count;
        if (pages != 0 && (fewest == nullptr || pages < fewest->header().page_count)) {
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

    Child child;
    const auto started = child.start([&] { exec_command(arguments.command.data(), complain); });
    if (!started) return started.error();
    const int wait_status = child.wait();
    if (arguments.report) print_report(**usage, devices, arguments.json);
    return end_like(wait_status);
}

}  // namespace verbshare::launcher
