#include "tests/support/nic.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <sstream>

#include "sim/control.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

Path sysfs() {
    const char* chosen = getenv("SYSFS_PATH");
    return chosen != nullptr ? chosen : "/sys";
}

const char* simulator_directory() {
    return getenv("VERBSHARE_SIM_DIR");
}

std::string only_entry(const Path& directory) {
    const std::vector<std::string> names = list_directory(directory);
    if (names.empty()) throw std::runtime_error(directory.native() + " is empty or missing");
    return names[0];
}

void write_attribute(const Path& path, const std::string& text) {
    must(write_all(must(open_file(path.c_str(), O_WRONLY)).get(), text));
}

// These are written out here, and not taken from uverbs/, so that they can judge it.
template <typename T>
ib_uverbs_attr pointing_to(uint16_t id, T& value) {
    return {id, sizeof value, UVERBS_ATTR_F_MANDATORY, {}, {reinterpret_cast<uintptr_t>(&value)}};
}

bool call(int fd, uint16_t object, uint16_t method, const std::vector<ib_uverbs_attr>& attributes) {
    const size_t size = attributes.size() * sizeof(ib_uverbs_attr);
    const ib_uverbs_ioctl_hdr header{.length = static_cast<uint16_t>(sizeof header + size),
                                     .object_id = object,
                                     .method_id = method,
                                     .num_attrs = static_cast<uint16_t>(attributes.size()),
                                     .driver_id = RDMA_DRIVER_MLX5};
    std::vector<char> message(header.length);
    memcpy(message.data(), &header, sizeof header);
    memcpy(&message[sizeof header], attributes.data(), size);
    return ioctl(fd, RDMA_VERBS_IOCTL, message.data()) == 0;
}

// Unlike ibv_open_device, this takes no page.
Fd open_context(const Nic& nic) {
    Fd fd = must(open_file(nic.node().c_str(), O_RDWR));
    mlx5_ib_alloc_ucontext_req_v2 request{.total_num_bfregs = 2, .lib_caps = MLX5_LIB_CAP_DYN_UAR};
    mlx5_ib_alloc_ucontext_resp response{};
    if (!call(fd.get(), UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT,
              {pointing_to(UVERBS_ATTR_UHW_IN, request),
               pointing_to(UVERBS_ATTR_UHW_OUT, response)})) {
        must(Result<>(fail_errno("cannot make a context on ", nic.address())));
    }
    return fd;
}

struct PageFields {
    uint64_t offset;
    uint32_t length;
    uint32_t id;
};

size_t take_pages(int context) {
    PageFields page{};
    size_t count = 0;
    while (call(context, MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC,
                {{MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE},
                 {MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE, 8, 0, {}, {MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC}},
                 pointing_to(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, page.offset),
                 pointing_to(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, page.length),
                 pointing_to(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, page.id)})) {
        ++count;
    }
    return count;
}

size_t take_vars(int context) {
    PageFields page{};
    size_t count = 0;
    while (call(context, MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_ALLOC,
                {{MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE},
                 pointing_to(MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_OFFSET, page.offset),
                 pointing_to(MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_LENGTH, page.length),
                 pointing_to(MLX5_IB_ATTR_VAR_OBJ_ALLOC_PAGE_ID, page.id)})) {
        ++count;
    }
    return count;
}

}  // namespace

Counts parse_counts(const std::string& text) {
    Counts counts;
    std::istringstream lines(text);
    int64_t count = 0;
    for (std::string name, rest; lines >> name >> count; std::getline(lines, rest)) {
        counts[name] = count;
    }
    return counts;
}

Counts parse_books(const std::string& text) {
    Counts books = parse_counts(text);
    books.erase("refused");
    return books;
}

std::optional<Nic> Nic::first() {
    for (const std::string& name : list_directory(sysfs() / "class/infiniband")) {
        std::error_code error;
        const Path driver =
            read_symlink(sysfs() / "class/infiniband" / name / "device/driver", error);
        if (driver.filename().native().starts_with("mlx5_core")) return Nic(name);
    }
    return std::nullopt;
}

Nic::Nic(const std::string& name)
    : directory_(canonical(sysfs() / "class/infiniband" / name / "device")) {}

std::string Nic::name() const {
    return only_entry(directory_ / "infiniband");
}

Path Nic::node() const {
    return "/dev/infiniband/" + only_entry(directory_ / "infiniband_verbs");
}

bool Nic::bound() const {
    const std::vector<std::string> nodes = list_directory(directory_ / "infiniband_verbs");
    return !nodes.empty() && access(("/dev/infiniband/" + nodes[0]).c_str(), F_OK) == 0;
}

bool Nic::emulated() const {
    return exists(directory_ / "firmware_books");
}

Counts Nic::books() const {
    // The kernel frees a context inside the last close. The simulator catches up when it is asked.
    if (const char* directory = simulator_directory()) {
        static_cast<void>(sim::control(directory, {"books", address()}));
    }
    return parse_books(must(read_file(directory_ / "firmware_books", 1 << 16)));
}

Counts Nic::commands() const {
    return parse_counts(must(read_file(directory_ / "firmware_commands", 1 << 16)));
}

size_t Nic::free_vars() const {
    return take_vars(open_context(*this).get());
}

void Nic::fault(const std::string& fault) const {
    if (!emulated()) throw std::runtime_error("faults are not for a real card");
    if (const char* directory = simulator_directory()) {
        must(sim::control(directory, {"fault", address(), fault, "", ""}));
    } else if (fault == "bind" || fault == "unbind") {
        write_attribute(sysfs() / "bus/pci/drivers/mlx5_core" / fault, address());
    } else {
        write_attribute(directory_ / "firmware_fault", fault);
    }
}

Neighbour::Neighbour(const Nic& nic) : context_(open_context(nic)) {
    drain();
}

void Neighbour::drain() {
    pages_ += take_pages(context_.get());
    vars_ += take_vars(context_.get());
}

}  // namespace verbshare::test
