// The firmware's way into sim/model, which holds its keys and queues and runs their work requests.
//
// The model is C++, and the kernel's mlx5_ifc.h compiles only as C. So this header needs neither.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct device;
struct data_path;

// `entry` is for an EQ.
typedef void report_function(struct device* device, const uint8_t* entry);

// All that are opened can reach each other.
struct data_path* data_path_open(struct device* device, report_function* report, uint8_t* bar,
                                 uint8_t* ram, size_t ram_size);
void data_path_clear(struct data_path* path);

// Adds what the model can do to one type of capabilities.
void data_path_advertise(unsigned type, uint8_t* caps, size_t size);
void data_path_set_port(struct data_path* path, bool up, bool ether, uint16_t lid);
void data_path_set_address(struct data_path* path, size_t index, const uint8_t* gid, bool roce_v2);

// These return a command's status.
uint8_t data_path_create(struct data_path* path, uint32_t id, const uint8_t* in, size_t in_size);
uint8_t data_path_execute(struct data_path* path, const uint8_t* in, size_t in_size, uint8_t* out,
                          size_t out_size);

bool data_paths_run(void);  // True if there was any work.
uint64_t data_path_bytes_served(const struct data_path* path);

#ifdef __cplusplus
}
#endif
