#include "kube/events/history.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

constexpr auto kMemory = 10min;
constexpr size_t kMaxInCondition = 8;

bool needs_update(const Record& record, Now now) {
    return record.trouble.message != record.message ||
           now.steady >= record.last_update.steady + kRefreshPeriod;
}

void update_if_due(Record& record, Now now) {
    if (!record.outdated || !record.updates.due(now)) return;
    record.outdated = false;
    record.message = record.trouble.message;
    if (record.count++ == 0) record.first_update = now;
    record.last_update = now;
    record.updates.pause(now);
}

// A trouble stays in the condition after its end, and longer each time that it has come back.
bool is_held(const Record& record, Now now) {
    return record.confirmed || now.steady < record.last_seen + std::min(record.spells * 5s, 60s);
}

}  // namespace

void Pacer::pause(Now now) {
    last_pause_ = std::min(2 * last_pause_, 60s);
    next_ = now.steady + last_pause_;
}

void History::observe(const Troubles& troubles, Now now) {
    for (const auto& [key, trouble] : troubles) {
        Record& record = records_[key];
        record.trouble = trouble;
        record.since = record.since.value_or(now.steady);
        if (now.steady < *record.since + trouble.grace && !record.confirmed) continue;
        if (!record.confirmed) ++record.spells;
        record.outdated |= !record.confirmed || needs_update(record, now);
        record.confirmed = true;
        record.last_seen = now.steady;
    }
    for (auto& [key, record] : records_) {
        update_if_due(record, now);
        if (troubles.contains(key)) continue;
        record.since.reset();
        record.confirmed = false;
    }
    std::erase_if(records_, [now](const auto& entry) {
        const Record& record = entry.second;
        return !record.since && (record.count == 0 || now.steady >= record.last_seen + kMemory);
    });
}

Record& History::note(const std::string& key, const Trouble& trouble, Now now) {
    Record& record = records_[key];
    record.trouble = trouble;
    record.last_seen = now.steady;
    record.outdated |= needs_update(record, now);
    update_if_due(record, now);
    return record;
}

std::optional<k8s::NodeCondition> History::condition(Now now) const {
    k8s::NodeCondition condition;
    condition.set_type(kConditionType);
    std::string& message = *condition.mutable_message();
    size_t held = 0;
    bool unsure = false;
    for (const auto& [key, record] : records_) {
        if (!record.trouble.in_condition) continue;
        unsure |= record.since && !record.confirmed;
        if (record.count == 0 || !is_held(record, now)) continue;
        if (++held == 1) condition.set_reason(record.trouble.reason);
        if (held <= kMaxInCondition) message += (held == 1 ? "" : " | ") + record.message;
    }
    if (held > kMaxInCondition)
        message += " | and " + std::to_string(held - kMaxInCondition) + " more";
    condition.set_status(held > 0 ? "True" : "False");
    if (held > 0) return condition;
    if (unsure) return std::nullopt;
    condition.set_reason("RDMAHealthy");
    message = "verbshare has found no fault";
    return condition;
}

}  // namespace verbshare::kube
