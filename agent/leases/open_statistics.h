#pragma once

#include "base/host/event_loop.h"
#include "proto/control.pb.h"

// How many opens ended in each way, and how long they took.
namespace verbshare {

pb::OpenStatistics no_opens();
// `code` is the errno, or 0.
void count_open(pb::OpenStatistics& totals, int code, Clock::duration took);

}  // namespace verbshare
