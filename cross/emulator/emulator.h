// The parts of the emulator, as each sees the others.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "kernel.h"

namespace emulator {

// The driver's own codes.
enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_OUT_OF_RESOURCES = 701,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_WRONG_THREAD = 908,
    UNKNOWN = 999,
};

// Says on standard error why a call is refused.
Result refuse(Result result, const std::string& why);
// What `cross/emulate` has put in `EDGEVAL_EMULATOR_<name>`.
std::string option(const char* name);

struct Kernel {
    std::string name;
    void (*thread)(const void* arguments);
    // For each word of the arguments: the alignment that its target needs, or zero where it is no pointer.
    std::vector<uint64_t> pointers;
    // As compiled for the GPU.
    size_t argument_bytes = 0;
    unsigned most_threads = 0;
    unsigned most_shared_bytes = 48 << 10;
};

struct Launch {
    const Kernel* kernel;
    Dim grid;
    unsigned threads;
    unsigned shared_bytes;
    std::vector<uint64_t> arguments;
};

// module.cpp
Result load_module(const void* image, unsigned capability);
Kernel* find_kernel(const std::string& name);
bool is_kernel(const Kernel* kernel);

// simt.cpp
Result run(const Launch& launch, bool reversed);

// memory.cpp
size_t total_bytes();
size_t free_bytes();
Result allocate(size_t bytes, uint64_t* address);
Result release(uint64_t address);
bool is_allocated(uint64_t address, size_t bytes);
bool is_device_address(const void* address);
// Memory that nothing can be read after, for stacks and shared memory.
char* guarded(size_t bytes);

// counts.cpp
enum Count {
    LAUNCHES,
    ALLOCATIONS,
    GRAPH_LAUNCHES,
    GRAPHS_MADE,
    COPIES_TO_DEVICE,
    COPIES_FROM_DEVICE,
    COPIES_WITHIN_DEVICE,
    BYTES_TO_DEVICE,
    BYTES_FROM_DEVICE,
    PLAIN_TWIN_LAUNCHES,
    WEIGHT_BYTES_FETCHED,
    WEIGHT_BYTES_USED,
    KV_BYTES_FETCHED,
    KV_BYTES_USED,
    KINDS_OF_COUNT,
};
extern uint64_t counts[KINDS_OF_COUNT];
// Totals the loads that a warp's lanes have made since they last waited.
void count_traced_loads();

}  // namespace emulator
