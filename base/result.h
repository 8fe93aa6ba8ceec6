#pragma once

#include <cerrno>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "base/text.h"

namespace verbshare {

// A failure: a positive errno, and a sentence that names the cause and, where there is one, the
// fix. It never allocates, so code that runs in a pod can make one when memory is short.
struct Error {
    int code;
    Text<767> message;

    // The same failure, as "<parts>: <message>".
    template <typename... Parts>
    Error within(const Parts&... parts) const {
        return {code, Text<767>(parts..., ": ", message)};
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
