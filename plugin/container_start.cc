#include "plugin/container_start.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

constexpr auto kRetryPause = 100ms;

// Kept by the callback that it waits for.
class Attempts : public std::enable_shared_from_this<Attempts> {
public:
    Attempts(EventLoop& loop, StateDir state, PodLister& pods, ContainerStart start)
        : loop_(loop), state_(std::move(state)), pods_(pods), start_(std::move(start)) {}

    void begin(const OwnersList& owners) {
        owners_ = owners;
        for (const Unit& unit : start_.units) {
            request_.mutable_start()->add_units(unit_id(unit));
        }
        if (const Owner* owner =
                owners ? find_owner(*owners, start_.resource, start_.units) : nullptr) {
            container_ = display_name(owner->container);
            link(*owner);
        }
        ask();
    }

private:
    void link(const Owner& owner) {
        for (const auto& [resource, units] : owner.units) {
            if (resource == start_.resource) continue;
            for (const Unit& unit : units) {
                request_.mutable_start()->add_linked_units(unit_id(unit));
            }
        }
    }

    void ask() {
        const auto left = std::max<Clock::duration>(start_.deadline - Clock::now(), kRetryPause);
        // The agent gives up first, because it knows what it was waiting for.
        request_.mutable_start()->set_timeout_ms(left * 9 / 10 / 1ms);
        ask_agent(loop_, state_, request_, left,
                  [self = shared_from_this()](const auto& reply) { self->on_reply(reply); });
    }

    void on_reply(const Result<pb::Reply>& reply) {
        const int code = reply.code();
        const bool away = code == ECONNREFUSED || code == ECONNRESET || code == EAGAIN;
        if (away && Clock::now() + 2 * kRetryPause < start_.deadline) {
            retry_ = loop_.after(kRetryPause, [self = shared_from_this()] { self->ask(); });
            return;
        }
        pods_.tell_agent(owners_);
        pods_.follow();
        if (reply) return start_.done({});
        const Error cause = fail(away ? ETIMEDOUT : code, reply.error().message);
        start_.done(container_.empty() ? cause : cause.within(container_));
    }

    EventLoop& loop_;
    StateDir state_;
    PodLister& pods_;
    ContainerStart start_;
    OwnersList owners_;
    std::string container_;
    pb::Request request_;
    EventLoop::Subscription retry_;
};

}  // namespace

void start_container(EventLoop& loop, const StateDir& state, PodLister& pods,
                     ContainerStart start) {
    const auto attempts = std::make_shared<Attempts>(loop, state, pods, std::move(start));
    pods.list([attempts](const OwnersList& owners) { attempts->begin(owners); });
}

}  // namespace verbshare::plugin
