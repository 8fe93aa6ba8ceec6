#pragma once

#include "sim/model/bits.h"

// What the model can do, and so what both rigs advertise.
namespace verbshare::sim::model {

inline constexpr uint32_t kLogMaxQueueSize = 15;
inline constexpr uint32_t kLogMaxCqSize = 18;
inline constexpr uint32_t kLogMaxMessage = 30;
inline constexpr uint32_t kLogMaxReads = 4;
inline constexpr uint32_t kLogMaxGroups = 10;
inline constexpr uint32_t kMaxQpsInGroup = 64;
inline constexpr uint32_t kMaxSendRequest = 1024;
inline constexpr uint32_t kMaxReceiveRequest = 512;
inline constexpr uint32_t kMaxDatagram = 4096;
inline constexpr int kMaxIndirection = 4;

// Sets the data path's part of QUERY_HCA_CAP's data for a type of capability.
void advertise(uint32_t type, std::span<uint8_t> data);

}  // namespace verbshare::sim::model
