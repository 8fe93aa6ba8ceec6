#pragma once

#include <cerrno>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "base/text.h"

namespace verbshare {

// A failure: a positive errno, its cause and, where there is one, the fix. It never allocates, so
// code that runs in a pod can make one when memory is short.
struct Error {
    int code;
    Text<767> message;  // for people: "<cause>; <fix>"
    size_t fix_size = 0;

    std::string_view cause() const {
        return {message.c_str(), message.view().size() - (fix_size > 0 ? fix_size + 2 : 0)};
    }
    std::string_view fix() const {
        return {message.c_str() + message.view().size() - fix_size, fix_size};
    }

    // The same failure with this fix, in place of any that it had.
    template <typename... Parts>
    Error with_fix(const Parts&... parts) const {
        const Text<383> advice(parts...);
        if (advice.view().empty()) return {code, Text<767>(cause())};
        // A long cause is cut, so that the fix is kept.
        const size_t kept = std::min(cause().size(), 765 - advice.view().size());
        return {code, Text<767>(std::string_view(message.c_str(), kept), "; ", advice),
                advice.view().size()};
    }

    Error with_code(int other) const { return {other, message, fix_size}; }

    // The same failure, as "<parts>: <cause>".
    template <typename... Parts>
    Error within(const Parts&... parts) const {
        return Error{code, Text<767>(parts..., ": ", cause())}.with_fix(fix());
    }
};

// strerror, but safe in threads and untranslated.
const char* describe_errno(int code);

template <typename... Parts>
Error fail(int code, const Parts&... parts) {
    return {code, Text<767>(parts...)};
}

// For a call that has just set errno: "<parts>: No such file or directory".
template <typename... Parts>
Error fail_errno(const Parts&... parts) {
    const int code = errno;
    return fail(code, parts..., ": ", describe_errno(code));
}

// A value or an Error. Test it before taking either.
template <typename T = void>
class [[nodiscard]] Result {
public:
    template <typename U = T>
    requires std::is_convertible_v<U&&, T> Result(U&& value)
        : state_(std::in_place_index<0>, std::forward<U>(value)) {}
    Result(const Error& error) : state_(std::in_place_index<1>, error) {}

    explicit operator bool() const { return state_.index() == 0; }
    T& operator*() { return held<0>(state_); }
    const T& operator*() const { return held<0>(state_); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }
    const Error& error() const { return held<1>(state_); }
    // The errno, or 0 on success.
    int code() const { return *this ? 0 : error().code; }

private:
    // std::get would need the C++ runtime, to throw.
    template <size_t Index, typename State>
    static auto& held(State& state) {
        if (state.index() != Index) __builtin_trap();
        return *std::get_if<Index>(&state);
    }

    std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
public:
    Result() = default;
    Result(const Error& error) : error_(error) {}

    explicit operator bool() const { return !error_; }
    const Error& error() const { return *error_; }
    int code() const { return error_ ? error_->code : 0; }

private:
    std::optional<Error> error_;
};

}  // namespace verbshare
