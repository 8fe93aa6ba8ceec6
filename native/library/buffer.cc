#include <sys/resource.h>
#include <sys/stat.h>

#include "native/library/context.h"
#include "native/library/errors.h"
#include "native/library/exports.h"
#include "native/library/mapping.h"
#include "native/library/mkey.h"
#include "native/library/token.h"
#include "wire/byte_locks.h"

namespace verbshare::library {
namespace {

constexpr uint32_t kAllFlags = VERBSHARE_BUFFER_REMOTE_READ | VERBSHARE_BUFFER_REMOTE_WRITE;

struct Buffer : verbshare_buffer {
    explicit Buffer(Device& on) : verbshare_buffer{.device = &on}, owner(on) {}

    Device& owner;
    Fd file;
    Mapping mapping;
    // Both null in an import.
    mlx5dv_devx_umem* umem = nullptr;
    mlx5dv_devx_obj* mkey = nullptr;
    TokenFields token;  // its serial is 0 until the first export
};

size_t whole_pages(size_t length) {
    const auto page = static_cast<size_t>(getpagesize());
    return (length + page - 1) / page * page;
}

Result<> check_request(size_t length, uint32_t flags) {
    if ((flags & ~kAllFlags) != 0) return fail(EINVAL, "unknown flags ", Hex{flags & ~kAllFlags});
    if (length == 0) return fail(EINVAL, "the length is 0");
    if (length > static_cast<size_t>(PTRDIFF_MAX - getpagesize())) {
        return fail(EOVERFLOW, "the length ", length, " does not fit in the address space");
    }
    // Growing a file past this limit raises SIGXFSZ, which would end the program.
    if (rlimit limit{};
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && whole_pages(length) > limit.rlim_cur) {
        return fail(EFBIG, "the length ", length, " is over the file size limit")
            .with_fix("raise ulimit -f");
    }
    return {};
}

// Sealed, so that no process can shrink it under another's mapping.
Result<Fd> create_file(size_t size) {
    Fd file(memfd_create("verbshare-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file || ftruncate(file.get(), size) != 0 ||
        fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        return fail_errno("cannot make a memfd of ", size, " bytes");
    }
    return file;
}

Result<> map_file(Buffer& buffer, Fd file, size_t length, uint32_t flags) {
    if (!buffer.mapping.map(file.get(), whole_pages(length), 0)) {
        return fail_errno("cannot map ", length, " bytes");
    }
    buffer.addr = buffer.mapping.start();
    buffer.length = length;
    buffer.flags = flags;
    buffer.fd = file.get();
    buffer.file = std::move(file);
    return {};
}

Result<> attach_mkey(Buffer& buffer) {
    const auto mkey = create_mkey(buffer.owner, buffer);
    if (!mkey) return mkey.error();
    buffer.mkey = mkey->object;
    buffer.lkey = buffer.rkey = mkey->key;
    return {};
}

Result<> register_memory(Buffer& buffer) {
    uint32_t access = IBV_ACCESS_LOCAL_WRITE;
    if ((buffer.flags & VERBSHARE_BUFFER_REMOTE_READ) != 0) access |= IBV_ACCESS_REMOTE_READ;
    if ((buffer.flags & VERBSHARE_BUFFER_REMOTE_WRITE) != 0) access |= IBV_ACCESS_REMOTE_WRITE;
    forget_explanation();
    buffer.umem =
        mlx5dv_devx_umem_reg(buffer.owner.context, buffer.addr, buffer.mapping.length(), access);
    if (buffer.umem == nullptr) {
        return verb_failure(buffer.owner.held, "mlx5dv_devx_umem_reg", errno);
    }
    // ibv_fork_init hides registered memory from children, which only private memory needs.
    madvise(buffer.addr, buffer.mapping.length(), MADV_DOFORK);
    buffer.umem_id = buffer.umem->umem_id;
    buffer.iova = reinterpret_cast<uintptr_t>(buffer.addr);
    auto attached = attach_mkey(buffer);
    if (!attached) mlx5dv_devx_umem_dereg(buffer.umem);
    return attached;
}

Result<> hand_over(lease::Owned<Buffer> buffer, verbshare_buffer** result) {
    ++buffer->owner.lease.buffers;
    *result = buffer.release();
    return {};
}

Result<> drop(Buffer* buffer) {
    --buffer->owner.lease.buffers;
    lease::Free()(buffer);
    return {};
}

Result<> alloc_buffer(Device& device, size_t length, uint32_t flags, verbshare_buffer** result) {
    if (auto own = device.lease.check_process(); !own) return own;
    if (auto valid = check_request(length, flags); !valid) return valid;
    auto buffer = lease::make_owned<Buffer>(device);
    if (!buffer) return lease::no_memory();
    auto file = create_file(whole_pages(length));
    if (!file) return file.error();
    if (auto mapped = map_file(*buffer, std::move(*file), length, flags); !mapped) return mapped;
    if (auto registered = register_memory(*buffer); !registered) return registered;
    return hand_over(std::move(buffer), result);
}

// After a reset the kernel has destroyed both objects, and answers EIO.
Result<> deregister_memory(Buffer& buffer) {
    const lease::HeldDevice& held = buffer.owner.held;
    if (buffer.mkey != nullptr) {
        const int code = mlx5dv_devx_obj_destroy(buffer.mkey);
        if (code != 0 && code != EIO) return held.failure("DESTROY_MKEY", code);
        buffer.mkey = nullptr;
    }
    if (buffer.token.serial != 0) end_export(buffer.owner, std::exchange(buffer.token.serial, 0));
    const int code = mlx5dv_devx_umem_dereg(buffer.umem);
    if (code == 0 || code == EIO) return {};

    // The buffer stays, so it needs a key again.
    if (!attach_mkey(buffer)) buffer.lkey = buffer.rkey = 0;
    if (code != EBUSY && code != EINVAL) return held.failure("mlx5dv_devx_umem_dereg", code);
    return fail(EBUSY, "a DEVX object on ", held.label(), " still uses the buffer's umem")
        .with_fix("destroy it first");
}

Result<> free_buffer(Buffer* buffer) {
    if (buffer->umem == nullptr) {
        return fail(EINVAL, "the buffer was imported").with_fix("use verbshare_unimport_buffer");
    }
    // A forked child lets go of its copy, and leaves the parent's objects alone.
    if (!buffer->owner.lease.origin.inherited()) {
        if (auto deregistered = deregister_memory(*buffer); !deregistered) return deregistered;
    }
    return drop(buffer);
}

Result<> export_buffer(Buffer& buffer, verbshare_token* token) {
    if (auto own = buffer.owner.lease.check_process(); !own) return own;
    if (auto alive = buffer.owner.held.check(); !alive) return alive;
    struct stat status {};
    if (fstat(buffer.fd, &status) != 0) return fail_errno("the buffer's fd");
    const lease::ProcessLock lock;
    if (buffer.token.serial == 0) {
        const auto serial = begin_export(buffer.owner);
        if (!serial) return serial.error();
        buffer.token = {.kind = TokenKind::kBuffer,
                        .lease_id = buffer.owner.held.header().lease_id,
                        .serial = *serial,
                        .iova = buffer.iova,
                        .length = buffer.length,
                        .handle = buffer.umem_id,
                        .lkey = buffer.lkey,
                        .rkey = buffer.rkey,
                        .flags = buffer.flags,
                        .pid = getpid(),
                        .fd = buffer.fd,
                        .file_device = status.st_dev,
                        .file_inode = status.st_ino};
    }
    *token = encode_token(buffer.token);
    return {};
}

bool is_file_of(const TokenFields& token, int fd) {
    struct stat status {};
    return fstat(fd, &status) == 0 && status.st_dev == token.file_device &&
           status.st_ino == token.file_inode &&
           static_cast<uint64_t>(status.st_size) >= token.length;
}

Result<Fd> open_exporters_file(const TokenFields& token) {
    // O_PATH, so that whatever else the number may name by now is never opened.
    const auto path = open_file(Text<63>("/proc/", token.pid, "/fd/", token.fd).c_str(), O_PATH);
    if (path && is_file_of(token, path->get())) return wire::reopen(path->get(), O_RDWR);
    if (!path && path.code() != ENOENT && path.code() != EACCES) return path.error();
    return fail(EACCES, "cannot reach the buffer through /proc/", token.pid)
        .with_fix("have its owner send buffer->fd over a Unix socket, and pass that");
}

Result<Fd> take_passed_file(const TokenFields& token, int fd) {
    if (!is_file_of(token, fd)) return fail(EBADF, "fd ", fd, " is not the token's buffer");
    return duplicate(fd);
}

Result<> import_buffer(verbshare_lease& owner, const verbshare_token& bytes, int fd,
                       verbshare_buffer** result) {
    const auto token = redeem_token(owner, bytes, TokenKind::kBuffer);
    if (!token) return token.error();
    const auto& [fields, device] = *token;
    auto file = fd < 0 ? open_exporters_file(fields) : take_passed_file(fields, fd);
    if (!is_exported(*device, fields.serial)) {
        return fail(ESTALE, "the token's buffer was freed, or its owner has ended")
            .with_fix(
                "export a live "
                "one");
    }
    if (!file) return file.error();
    auto buffer = lease::make_owned<Buffer>(*device);
    if (!buffer) return lease::no_memory();
    if (auto mapped = map_file(*buffer, std::move(*file), fields.length, fields.flags); !mapped) {
        return mapped;
    }
    buffer->iova = fields.iova;
    buffer->lkey = fields.lkey;
    buffer->rkey = fields.rkey;
    buffer->umem_id = fields.handle;
    buffer->token = fields;
    return hand_over(std::move(buffer), result);
}

Result<> unimport_buffer(Buffer* buffer) {
    if (buffer->umem != nullptr) {
        return fail(EINVAL, "this process allocated the buffer")
            .with_fix("use verbshare_free_buffer");
    }
    return drop(buffer);
}

}  // namespace
}  // namespace verbshare::library

using namespace verbshare::library;

int verbshare_alloc_buffer(const verbshare_device* device, size_t length, uint32_t flags,
                           verbshare_buffer** buffer) {
    return run_call(__func__, {device, buffer},
                    [&] { return alloc_buffer(Device::of(device), length, flags, buffer); });
}

int verbshare_free_buffer(verbshare_buffer* buffer) {
    return run_call(__func__, {buffer}, [&] { return free_buffer(static_cast<Buffer*>(buffer)); });
}

int verbshare_export_buffer(verbshare_buffer* buffer, verbshare_token* token) {
    return run_call(__func__, {buffer, token},
                    [&] { return export_buffer(*static_cast<Buffer*>(buffer), token); });
}

int verbshare_import_buffer(verbshare_lease* lease, const verbshare_token* token, int fd,
                            verbshare_buffer** buffer) {
    return run_call(__func__, {lease, token, buffer},
                    [&] { return import_buffer(*lease, *token, fd, buffer); });
}

int verbshare_unimport_buffer(verbshare_buffer* buffer) {
    return run_call(__func__, {buffer},
                    [&] { return unimport_buffer(static_cast<Buffer*>(buffer)); });
}
