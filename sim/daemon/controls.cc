// Faults, planned failures and counts: what the control socket can ask of the daemon.

#include <charconv>
#include <set>

#include "base/host/printable.h"
#include "sim/control.h"
#include "sim/daemon/daemon.h"

namespace verbshare::sim {
namespace {

constexpr uint32_t kMaxUverbsNumber = 8191;

Result<uint32_t> parse_number(const char* what, const std::string& text, uint32_t lowest,
                              uint32_t highest) {
    uint32_t number = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, number);
    if (error != std::errc() || stop != end || number < lowest || number > highest) {
        return fail(EINVAL, what, " must be a number from ", lowest, " to ", highest);
    }
    return number;
}

Result<int> parse_errno(const std::string& text) {
    for (int code = 1; code <= EHWPOISON; ++code) {
        const char* name = strerrorname_np(code);
        if ((name != nullptr && text == name) || text == std::to_string(code)) return code;
    }
    return fail(EINVAL, in_quotes(text), " is not an errno").with_fix("give one such as ENOMEM");
}

Result<> plan_failure(CallLog& calls, const std::string& kind, const std::string& nth,
                      const std::string& error) {
    const auto number = parse_number("--nth", nth, 1, UINT32_MAX);
    if (!number) return number.error();
    const auto code = parse_errno(error);
    if (!code) return code.error();
    return calls.plan_failure(kind, *number, *code);
}

std::string describe_calls(const CallLog& calls, size_t stalled) {
    std::string text;
    uint64_t total = 0;
    for (const auto& [kind, count] : calls.counts()) {
        text += count_line(kind, count);
        total += count;
    }
    return count_line("total", total) + text + count_line("stalled", stalled);
}

std::vector<std::string> split_words(std::string_view message) {
    std::vector<std::string> words;
    for (size_t end = 0; (end = message.find('\0')) != std::string_view::npos;) {
        words.emplace_back(message.substr(0, end));
        message.remove_prefix(end + 1);
    }
    return words;
}

Result<std::string> no_text(const Result<>& result) {
    if (!result) return result.error();
    return std::string();
}

// As the kernel chooses. A name that is not mlx5_N stays, as if udev gave it again.
Binding lowest_free_binding(const Device& device, const std::vector<const Device*>& others) {
    std::set<std::string> names;
    std::set<uint32_t> numbers;
    for (const Device* other : others) {
        names.insert(other->binding.name);
        numbers.insert(other->binding.uverbs);
    }
    Binding binding{device.spec.name, 0, device.binding.ports_up};
    while (numbers.contains(binding.uverbs)) {
        ++binding.uverbs;
    }
    const std::string stem = "mlx5_";
    if (binding.name.starts_with(stem) && isdigit(binding.name[stem.size()]) != 0) {
        uint32_t number = 0;
        do {
            binding.name = stem + std::to_string(number++);
        } while (names.contains(binding.name));
    }
    return binding;
}

}  // namespace

void Daemon::read_control(int connection) {
    std::string buffer(kMaxControlMessage, '\0');
    const auto message = receive_message(connection, std::as_writable_bytes(std::span(buffer)));
    if (message && message->size > 0) {
        reap();
        const auto result = run_control(split_words({buffer.data(), message->size}));
        const std::string answer =
            static_cast<char>(result.code()) + (result ? *result : result.error().message.c_str());
        static_cast<void>(send_message(connection, std::as_bytes(std::span(answer))));
        schedule_tick();
    }
    connections_.erase(connection);
}

Result<std::string> Daemon::run_control(const std::vector<std::string>& words) {
    if (words.size() < 2) return fail(EINVAL, "a request needs a verb and a device");
    const auto found = find(words[1]);
    if (!found) return found.error();
    Slot& slot = **found;
    const Device& device = slot.driver.device;
    const std::string& verb = words[0];
    if (verb == "books") return device.firmware.books() + count_line("var", device.vars.used());
    if (verb == "commands") return device.firmware.commands();
    if (verb == "calls") return describe_calls(slot.calls, slot.stalled.size());
    if (verb == "cancel") return count_line("cancelled", slot.calls.cancel_failure());
    if (verb == "fail" && words.size() == 5) {
        return no_text(plan_failure(slot.calls, words[2], words[3], words[4]));
    }
    if (verb == "fault" && words.size() >= 5) {
        const std::string port = words.size() > 5 ? words[5] : "";
        const Result<> done = fault(slot, words[2], words[3], words[4], port);
        publish(slot);
        return no_text(done);
    }
    return fail(EINVAL, "unknown request ", in_quotes(verb));
}

// A name that is in use goes before one that an unbound device last had.
Result<Daemon::Slot*> Daemon::find(const std::string& device) const {
    Slot* match = nullptr;
    for (const auto& slot : slots_) {
        const Device& candidate = slot->driver.device;
        if (candidate.spec.address != device && candidate.binding.name != device) continue;
        if (match == nullptr || candidate.bound()) match = slot.get();
    }
    if (match != nullptr) return match;
    return fail(ENODEV, "no device ", in_quotes(device))
        .with_fix("give a bus address, or a name in ", directory_.sys() / "class/infiniband");
}

Result<> Daemon::fault(Slot& slot, const std::string& fault, const std::string& name,
                       const std::string& uverbs, const std::string& port) {
    Device& device = slot.driver.device;
    const bool returns = fault == "bind" || fault == "fatal";
    if (!returns && !(name + uverbs).empty()) {
        return fail(EINVAL, "--name and --uverbs go with bind or fatal");
    }
    const bool of_port = fault == "port-down" || fault == "port-up";
    if (!of_port && !port.empty()) return fail(EINVAL, "--port goes with port-down or port-up");
    if (fault == "bind" && device.bound()) return fail(EBUSY, device.spec.address, " is bound");
    if ((fault == "unbind" || fault == "fatal") && !device.bound()) {
        return fail(ENODEV, device.spec.address, " is not bound");
    }
    if (returns) {
        const auto binding = choose_binding(slot, name, uverbs);
        if (!binding) return binding.error();
        if (device.bound()) unbind(slot);
        device.binding = *binding;
        bind(slot);
    } else if (fault == "unbind") {
        unbind(slot);
    } else if (of_port) {
        const auto number =
            parse_number("--port", port.empty() ? "1" : port, 1, device.spec.ports_up.size());
        if (!number) return number.error();
        set_port(slot, *number, fault == "port-up");
    } else if (fault == "hang") {
        slot.hung = true;
    } else if (fault == "unhang") {
        unhang(slot);
    } else {
        return fail(EINVAL, "unknown fault ", in_quotes(fault));
    }
    return {};
}

Result<Binding> Daemon::choose_binding(const Slot& slot, const std::string& name,
                                       const std::string& uverbs) const {
    const Device& device = slot.driver.device;
    std::vector<const Device*> others;
    for (const auto& other : slots_) {
        if (other.get() != &slot && other->driver.device.bound()) {
            others.push_back(&other->driver.device);
        }
    }
    Binding binding = lowest_free_binding(device, others);
    if (!name.empty()) binding.name = name;
    if (!is_valid_name(binding.name, 63)) {
        return fail(EINVAL, "--name takes up to 63 letters, digits, _, - or .");
    }
    if (!uverbs.empty()) {
        const auto number = parse_number("--uverbs", uverbs, 0, kMaxUverbsNumber);
        if (!number) return number.error();
        binding.uverbs = *number;
    }
    for (const Device* other : others) {
        if (other->binding.name == binding.name || other->binding.uverbs == binding.uverbs) {
            return fail(EEXIST, other->spec.address, " is ", other->binding.name, " at uverbs",
                        other->binding.uverbs)
                .with_fix("choose another --name or --uverbs");
        }
    }
    return binding;
}

// The node comes last and goes first, as the kernel has it.
void Daemon::bind(Slot& slot) {
    Device& device = slot.driver.device;
    try {
        device.bar.emplace(size_t{device.spec.uars} * kAdapterPage);
    } catch (const Refusal&) {
        expect(Result<>(fail_errno("cannot make the BAR of ", device.spec.address)));
    }
    device.firmware.start();
    sysfs_.bind(device.spec, device.binding);
    slot.listener = expect(directory_.listen_at_node(device.binding.uverbs));
    slot.accepting = expect(loop_.when_readable(
        slot.listener.get(), [this, &slot] { accept_from(slot.listener.get(), &slot); }));
}

void Daemon::unbind(Slot& slot) {
    Device& device = slot.driver.device;
    unlink(directory_.node(device.binding.uverbs).c_str());
    slot.accepting.reset();
    slot.listener.reset();
    slot.driver.disassociate();
    unhang(slot);
    device.firmware.stop();
    device.bar.reset();
    sysfs_.unbind(device.spec, device.binding);
}

void Daemon::set_port(Slot& slot, uint32_t number, bool up) {
    Device& device = slot.driver.device;
    if (device.binding.ports_up[number - 1] == up) return;
    device.set_port(number, up);
    if (!device.bound()) return;
    sysfs_.show_ports(device.spec, device.binding);
    slot.driver.announce(up ? Event::kPortActive : Event::kPortError, number);
}

void Daemon::unhang(Slot& slot) {
    slot.hung = false;
    for (Waiting& call : std::exchange(slot.stalled, {})) {
        serve(slot, std::move(call));
    }
}

}  // namespace verbshare::sim
