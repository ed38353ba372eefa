// The GPU's memory. Fresh bytes are poison, each allocation ends at a gap, and no address is ever given twice.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "emulator.h"

namespace emulator {
namespace {

constexpr size_t PAGE = 4096;
constexpr size_t ALIGNMENT = 256;
constexpr size_t GAP = 1 << 20;
constexpr size_t ADDRESS_SPACE = size_t(4) << 40;
constexpr size_t POISON_BYTES = 16 << 20;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

char* reserve(void* at, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void* start = mmap(at, bytes, PROT_NONE, flags, -1, 0);
    if (start == MAP_FAILED) exit(refuse(OUT_OF_MEMORY, "the host has no address space for the GPU's memory"));
    return static_cast<char*>(start);
}

// As a float or a half, each is not a number; as an index or an address, far out of bounds.
int poison_file() {
    int file = memfd_create("poison", MFD_CLOEXEC);
    std::string poison(POISON_BYTES, '\xff');
    if (write(file, poison.data(), poison.size()) != ssize_t(poison.size())) abort();
    return file;
}

char* space() {
    static char* start = reserve(nullptr, ADDRESS_SPACE);
    return start;
}

size_t space_used = GAP;
size_t allocated_bytes;
// From each allocation's address to its size.
std::map<uint64_t, size_t> allocations;

}  // namespace

size_t total_bytes() { return std::stoull(option("MEMORY")) << 20; }
size_t free_bytes() { return total_bytes() - allocated_bytes; }

Result allocate(size_t bytes, uint64_t* address) {
    static int poison = poison_file();
    if (bytes == 0) return refuse(INVALID_VALUE, "an allocation of no bytes");
    size_t mapped = round_up(bytes, PAGE);
    if (bytes > free_bytes() || space_used + mapped + GAP > ADDRESS_SPACE) return OUT_OF_MEMORY;
    char* start = space() + space_used;
    // Private mappings of one file cost the host nothing until they are written.
    for (size_t at = 0; at < mapped; at += POISON_BYTES) {
        size_t length = std::min(POISON_BYTES, mapped - at);
        int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
        if (mmap(start + at, length, PROT_READ | PROT_WRITE, flags, poison, 0) == MAP_FAILED) return OUT_OF_MEMORY;
    }
    char* own = start + mapped - round_up(bytes, ALIGNMENT);
    ASAN_POISON_MEMORY_REGION(start, own - start);
    ASAN_POISON_MEMORY_REGION(own + bytes, round_up(bytes, ALIGNMENT) - bytes);
    space_used += mapped + GAP;
    allocated_bytes += bytes;
    *address = reinterpret_cast<uint64_t>(own);
    allocations[*address] = bytes;
    return SUCCESS;
}

Result release(uint64_t address) {
    auto found = allocations.find(address);
    if (found == allocations.end()) return refuse(INVALID_VALUE, "freeing what is not an allocation");
    reserve(reinterpret_cast<void*>(address / PAGE * PAGE), round_up(found->second, PAGE));
    allocated_bytes -= found->second;
    allocations.erase(found);
    return SUCCESS;
}

bool is_allocated(uint64_t address, size_t bytes) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return false;
    auto [start, size] = *--after;
    return bytes <= size && address - start <= size - bytes;
}

bool is_device_address(const void* address) { return address >= space() && address < space() + ADDRESS_SPACE; }

char* guarded(size_t bytes) {
    char* start = reserve(nullptr, bytes + 2 * GAP) + GAP;
    mprotect(start, bytes, PROT_READ | PROT_WRITE);
    return start;
}

}  // namespace emulator
