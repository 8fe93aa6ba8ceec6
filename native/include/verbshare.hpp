// Move-only owners of libverbshare's objects, for C++17 and later. libverbshare(7) is the
// reference.
//
// A call that fails throws verbshare::Failure. Each object keeps its lease open, so they may be
// destroyed in any order. A destructor never throws: what is still in use is left allocated.
#ifndef VERBSHARE_HPP
#define VERBSHARE_HPP

#include <verbshare.h>

#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace verbshare {
inline namespace v1 {

// what() is verbshare_last_error().
class Failure : public std::runtime_error {
public:
    Failure(int code, const char* message)
        : std::runtime_error(message), code_(code, std::generic_category()) {}
    const std::error_code& code() const noexcept { return code_; }

private:
    std::error_code code_;
};

using Token = verbshare_token;

namespace detail {

inline void check(int result) {
    if (result != 0) throw Failure(-result, verbshare_last_error());
}

struct OpenLease {
    OpenLease() = default;
    OpenLease(const OpenLease&) = delete;
    OpenLease& operator=(const OpenLease&) = delete;
    ~OpenLease() {
        if (lease != nullptr) verbshare_close(lease);
    }

    verbshare_lease* lease = nullptr;
};

}  // namespace detail

template <typename T>
class Owner {
public:
    Owner() = default;
    Owner(Owner&& other) noexcept { swap(other); }
    Owner& operator=(Owner&& other) noexcept {
        Owner(std::move(other)).swap(*this);
        return *this;
    }
    ~Owner() {
        if (object_ != nullptr) release_(open_->lease, object_);
    }

    explicit operator bool() const noexcept { return object_ != nullptr; }
    T* get() const noexcept { return object_; }
    T* operator->() const noexcept { return object_; }

    // Releases it now. If that fails, this throws and still owns it.
    void reset() {
        if (object_ != nullptr) detail::check(release_(open_->lease, object_));
        object_ = nullptr;
        open_.reset();
    }

private:
    friend class Lease;
    using Release = int (*)(verbshare_lease*, T*);

    Owner(std::shared_ptr<detail::OpenLease> open, T* object, Release release)
        : open_(std::move(open)), object_(object), release_(release) {}

    void swap(Owner& other) noexcept {
        std::swap(open_, other.open_);
        std::swap(object_, other.object_);
        std::swap(release_, other.release_);
    }

    std::shared_ptr<detail::OpenLease> open_;
    T* object_ = nullptr;
    Release release_ = nullptr;
};

using Td = Owner<verbshare_td>;
using Var = Owner<verbshare_var>;
using Buffer = Owner<verbshare_buffer>;
using ImportedPd = Owner<ibv_pd>;
using ImportedMr = Owner<ibv_mr>;

// Its calls are the C calls of the same names. `device` is an index.
class Lease {
public:
    Lease() = default;
    Lease(Lease&&) noexcept = default;
    Lease& operator=(Lease&&) noexcept = default;

    // Fills in attr.size.
    static Lease open(verbshare_open_attr attr = {}) {
        attr.size = sizeof attr;
        Lease lease;
        lease.open_ = std::make_shared<detail::OpenLease>();
        detail::check(verbshare_open(&attr, &lease.open_->lease));
        return lease;
    }
    // Closes it now. If that fails, this throws and the lease stays open.
    void close() {
        if (open_) detail::check(verbshare_close(get()));
        if (open_) open_->lease = nullptr;
        open_.reset();
    }

    explicit operator bool() const noexcept { return get() != nullptr; }
    verbshare_lease* get() const noexcept { return open_ ? open_->lease : nullptr; }

    uint32_t count_devices() const {
        uint32_t count = 0;
        detail::check(verbshare_count_devices(get(), &count));
        return count;
    }
    const verbshare_device& device(uint32_t index = 0) const {
        const verbshare_device* found = nullptr;
        detail::check(verbshare_get_device(get(), index, &found));
        return *found;
    }
    void check(uint32_t device = 0) const { detail::check(verbshare_check(at(device))); }

    Td alloc_td(uint32_t device = 0) const {
        return own(without_lease<verbshare_td, verbshare_free_td>, verbshare_alloc_td, at(device));
    }
    Var map_var(uint32_t index, uint32_t device = 0) const {
        return own(kUnmapVar, verbshare_map_var, at(device), index);
    }
    Var map_var_handle(uint32_t handle, uint32_t device = 0) const {
        return own(kUnmapVar, verbshare_map_var_handle, at(device), handle);
    }
    Buffer alloc_buffer(size_t length, uint32_t flags = 0, uint32_t device = 0) const {
        return own(without_lease<verbshare_buffer, verbshare_free_buffer>, verbshare_alloc_buffer,
                   at(device), length, flags);
    }

    Token export_mr(ibv_mr* mr) const { return token_from(verbshare_export_mr, get(), mr); }
    static Token export_buffer(const Buffer& buffer) {
        return token_from(verbshare_export_buffer, buffer.get());
    }
    static Token export_var(const Var& var) { return token_from(verbshare_export_var, var.get()); }

    ImportedPd import_pd(ibv_context* context) const {
        return own(verbshare_unimport_pd, verbshare_import_pd, get(), context);
    }
    ImportedMr import_mr(const Token& token) const {
        return own(verbshare_unimport_mr, verbshare_import_mr, get(), &token);
    }
    Buffer import_buffer(const Token& token, int fd = -1) const {
        return own(without_lease<verbshare_buffer, verbshare_unimport_buffer>,
                   verbshare_import_buffer, get(), &token, fd);
    }
    Var import_var(const Token& token) const {
        return own(kUnmapVar, verbshare_import_var, get(), &token);
    }

private:
    template <typename T, int (*Release)(T*)>
    static int without_lease(verbshare_lease* /*lease*/, T* object) {
        return Release(object);
    }
    static constexpr auto kUnmapVar = &without_lease<verbshare_var, verbshare_unmap_var>;

    const verbshare_device* at(uint32_t index) const { return &device(index); }

    template <typename T, typename Call, typename... Arguments>
    Owner<T> own(int (*release)(verbshare_lease*, T*), Call call, Arguments... arguments) const {
        T* object = nullptr;
        detail::check(call(arguments..., &object));
        return Owner<T>(open_, object, release);
    }

    template <typename Call, typename... Arguments>
    static Token token_from(Call call, Arguments... arguments) {
        Token token{};
        detail::check(call(arguments..., &token));
        return token;
    }

    std::shared_ptr<detail::OpenLease> open_;
};

}  // namespace v1
}  // namespace verbshare

#endif
