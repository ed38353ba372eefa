// What `--counts` reports. Each process adds its own to the file as it ends.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>

#include "emulator.h"

namespace emulator {

uint64_t counts[KINDS_OF_COUNT];
bool is_tracing;

namespace {

const char* const NAMES[KINDS_OF_COUNT] = {
    "launches",          "allocations",         "graph_launches",       "graphs_made",
    "copies_to_device",  "copies_from_device",  "copies_within_device", "bytes_to_device",
    "bytes_from_device", "plain_twin_launches", "weight_bytes_fetched", "weight_bytes_used",
    "kv_bytes_fetched",  "kv_bytes_used",
};

constexpr unsigned SECTOR = 32;

// One load instruction of a warp: its lanes' nth loads. Memory comes in whole sectors, and no cache is assumed.
struct Request {
    Traffic traffic;
    unsigned sectors = 0;
    uint64_t sector[32];
    uint32_t used_bytes[32];
};

std::vector<Request> requests;
unsigned requests_made;
unsigned loads_made[32];

struct WriteAtExit {
    ~WriteAtExit() {
        int file = open(option("COUNTS").c_str(), O_RDWR);
        if (file < 0) return;
        flock(file, LOCK_EX);
        char before[4096] = {};
        std::string json;
        ssize_t length = read(file, before, sizeof before - 1);
        for (int i = 0; i < KINDS_OF_COUNT; i++) {
            std::string key = std::string("\"") + NAMES[i] + "\": ";
            const char* found = length > 0 ? strstr(before, key.c_str()) : nullptr;
            uint64_t earlier = found ? std::stoull(found + key.size()) : 0;
            json += (i == 0 ? "{" : ", ") + key + std::to_string(earlier + counts[i]);
        }
        json += "}\n";
        if (pwrite(file, json.data(), json.size(), 0) < 0) refuse(UNKNOWN, "the counts cannot be written");
        close(file);
    }
} write_at_exit;

}  // namespace

void trace(Traffic traffic, const void* pointer, unsigned bytes) {
    unsigned index = loads_made[threadIdx.x % 32]++;
    if (index == requests_made) {
        if (requests.size() == requests_made) requests.emplace_back();
        requests[index].traffic = traffic;
        requests[index].sectors = 0;
        requests_made++;
    }
    Request& request = requests[index];
    auto address = reinterpret_cast<uint64_t>(pointer);
    // Neighbouring lanes mostly share a sector, so the search starts from the last.
    int at = int(request.sectors) - 1;
    while (at >= 0 && request.sector[at] != address / SECTOR) at--;
    if (at < 0) {
        at = int(request.sectors++);
        request.sector[at] = address / SECTOR;
        request.used_bytes[at] = 0;
    }
    request.used_bytes[at] |= ((1u << bytes) - 1) << address % SECTOR;
}

void count_traced_loads() {
    for (unsigned i = 0; i < requests_made; i++) {
        const Request& request = requests[i];
        bool is_weights = request.traffic == WEIGHTS;
        counts[is_weights ? WEIGHT_BYTES_FETCHED : KV_BYTES_FETCHED] += SECTOR * request.sectors;
        for (unsigned at = 0; at < request.sectors; at++) {
            counts[is_weights ? WEIGHT_BYTES_USED : KV_BYTES_USED] += __builtin_popcount(request.used_bytes[at]);
        }
    }
    requests_made = 0;
    memset(loads_made, 0, sizeof loads_made);
}

}  // namespace emulator

// For a benchmark that counts one step: the count so far, or -1 for an unknown name.
extern "C" __attribute__((visibility("default"))) int64_t edgeval_emulator_count(const char* name) {
    for (int i = 0; i < emulator::KINDS_OF_COUNT; i++) {
        if (strcmp(emulator::NAMES[i], name) == 0) return int64_t(emulator::counts[i]);
    }
    return -1;
}
