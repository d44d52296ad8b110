// What a test may ask of the pretended GPU.
//
// Work that is queued runs only while somebody asks whether an event is done, a few steps at a time and from
// streams chosen at random. So it is late, and out of order wherever the rules of streams allow. Device
// memory cannot be touched by the host, and each use of it is checked when it runs, not when it is queued.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

/// What has been done against the manual since the last call, a line each.
const char* double_complaints();
/// "device_synchronisations", "decoders_made", "bytes_to_device", "bytes_to_host" or "device_bytes".
std::int64_t double_count(const char* name);
/// Until it is set again: "version", "gpus", "has_pools", "memory_bytes", "bytes_per_second" (0 for no
/// limit), "hold_all", "hold_decoding", "cufile_fails" or "capturing" (a stream, or 0).
void double_set(const char* name, std::int64_t value);

/// A stream as a model has one. Its work waits for double_run().
void* double_model_stream();
/// Queues on it a read of device memory, which also checks that the memory is still there by then.
void double_read_later(void* stream, void* to, const void* from, std::size_t size);
/// Runs all that is queued on a stream, with what that waits for and no more.
void double_run(void* stream);
/// Where the host can see the bytes at a device address as they are now, and back.
void* double_host_address(const void* device_address);
void* double_device_address(const void* host_address);

/// The decoder knows only the videos that it has been shown. It finds a picture by its packet's bytes.
void double_learn_video(const char* path);
}
